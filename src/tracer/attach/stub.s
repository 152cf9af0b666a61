// The machine code that starts the agent. It is position-independent, and needs nothing more from
// us once it runs, so the program comes to no harm if we die at any moment.
//
// One of the program's threads enters it with every signal blocked. rsp points to a zeroed XSAVE
// area, rbx to a `StubArguments`, and rbp to the registers that it restores as it returns.
.pushsection .rodata
.globl gpumem_stub_start, gpumem_stub_end
.hidden gpumem_stub_start, gpumem_stub_end
gpumem_stub_start:
    mov eax, {VECTOR_STATE}
    xor edx, edx
    xsave64 [rsp]
    call [rbx + {errno_location}]
    mov r12, rax
    mov r13d, [rax]

    // The new thread gets its own copy of the arguments, since this stack will be used again.
    xor edi, edi
    mov esi, {SIZE}
    mov edx, {READ_WRITE}
    mov r10d, {PRIVATE_ANONYMOUS}
    or r8, -1
    xor r9d, r9d
    mov eax, {SYS_mmap}
    syscall
    test rax, rax
    js 2f
    mov rdi, rax
    mov rsi, rbx
    mov ecx, {SIZE}
    rep movsb
    lea rdi, [rbx + {thread}]
    xor esi, esi
    lea rdx, [rip + 4f]
    mov rcx, rax
    call [rbx + {pthread_create}]
    test eax, eax
    jnz 2f
    mov rdi, [rbx + {thread}]
    call [rbx + {pthread_detach}]
2:  mov [r12], r13d

    // Signals that have arrived meanwhile are handled in this call. If there was one, the system call
    // that we interrupted fails with EINTR, as it would have, instead of starting again.
    xor edi, edi
    xor esi, esi
    lea rdx, [rbx + {no_time}]
    lea r10, [rbx + {signal_mask}]
    mov r8d, 8
    mov eax, {SYS_ppoll}
    syscall
    cmp eax, -{EINTR}
    jne 3f
    mov rax, [rbx + {rax_after_signal}]
    mov [rbp], rax
    mov rax, [rbx + {rip_after_signal}]
    mov [rbp + {RIP}], rax
3:  mov edi, {SIG_SETMASK}
    mov rsi, r10
    xor edx, edx
    mov r10d, 8
    mov eax, {SYS_rt_sigprocmask}
    syscall

    mov eax, {VECTOR_STATE}
    xor edx, edx
    xrstor64 [rsp]
    mov rsp, rbp
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
    pop \register
    .endr
    popfq
    ret {RED_ZONE}

    // The agent starts here, and takes the GIL as any new thread would.
4:  push rbx
    push r12
    push r13
    mov rbx, rdi
    call [rbx + {block_fork}]
    xor r12d, r12d
    call [rbx + {Py_IsInitialized}]
    test eax, eax
    jz 5f
    call [rbx + {PyInterpreterState_Main}]
    mov rdi, rax
    call [rbx + {PyThreadState_New}]
    mov r12, rax
5:  call [rbx + {unblock_fork}]
    test r12, r12
    jz 7f
    mov rdi, r12
    call [rbx + {PyEval_RestoreThread}]
    call [rbx + {PyDict_New}]
    mov r13, rax
    test rax, rax
    jz 6f
    lea rdi, [rbx + {source}]
    mov esi, {Py_file_input}
    mov rdx, r13
    mov rcx, r13
    xor r8d, r8d
    call [rbx + {PyRun_StringFlags}]
    mov rdi, r13
    call [rbx + {Py_DecRef}]
6:  mov rdi, r12
    call [rbx + {PyThreadState_Clear}]
    call [rbx + {PyThreadState_DeleteCurrent}]
7:  mov rdi, rbx
    mov esi, {SIZE}
    mov eax, {SYS_munmap}
    syscall
    pop r13
    pop r12
    pop rbx
    ret
gpumem_stub_end:
.popsection
