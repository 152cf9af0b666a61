use super::*;

/// Makes the plan of a function with one value, a vector of so many bytes.
fn plan(name: &str, size: u64) -> XEventMetadataEntry {
    let shape = ShapeProto { dimensions: vec![size], ..Default::default() };
    let instructions = vec![HloInstructionProto { shape, ..Default::default() }];
    let computations = vec![HloComputationProto { instructions, id: 0 }];
    let slices = vec![AssignedBuffer { size, ..Default::default() }];
    let plan = HloProto {
        module: HloModuleProto { name: name.into(), computations, ..Default::default() },
        assignment: BufferAssignmentProto {
            buffers: vec![LogicalBufferProto::default()],
            allocations: vec![BufferAllocationProto { size, is_parameter: false, slices }],
        },
    };
    let stats = vec![XStat { bytes: plan.encode_to_vec() }];
    XEventMetadataEntry { value: XEventMetadata { stats } }
}

fn matched(plans: &[(&str, u64)], request: u64, message: &str) -> Option<u64> {
    let kinds = plans.iter().map(|&(name, size)| plan(name, size)).collect();
    let space = XSpace { planes: vec![XPlane { kinds }] }.encode_to_vec();
    values_planned_in(&space, Bytes(request), message).first().map(|value| value.shape[0])
}

#[test]
fn a_rounded_size_matches_only_the_executable_that_the_message_names() {
    let plans = [("jit_loss", 100_400), ("jit_loss", 100_100), ("jit_other", 100_050)];
    assert_eq!(matched(&plans, 100_000, "[executable_name='jit_loss']"), Some(100_100));
    assert_eq!(matched(&plans, 100_000, ""), None);
    assert_eq!(matched(&plans, 90_000, "[executable_name='jit_loss']"), None);
}

#[test]
fn an_exact_size_matches_a_function_that_was_compiled_twice_but_not_two_functions() {
    assert_eq!(matched(&[("jit_loss", 4096), ("jit_loss", 4096)], 4096, ""), Some(4096));
    assert_eq!(matched(&[("jit_loss", 4096), ("jit_other", 4096)], 4096, ""), None);
}
