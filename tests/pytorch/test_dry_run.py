"""Dry runs of an ordinary installation of PyTorch."""

import json
import os
import unittest

from standins import HERE, MIB, PROGRAM, PYTHON, VERSION, WithPyTorch

CASES = HERE / "dry_cases.py"
GIB = 1024 * MIB
REAL = json.loads((HERE.parent / "fixtures/dry-run-real.json").read_text())
RECORDED_VERSION = tuple(map(int, REAL["versions"]["torch"].split(".")[:2]))


def line_of(name):
    lines = CASES.read_text().splitlines()
    (number,) = [at for at, line in enumerate(lines, 1) if line.endswith(f"  # {name}")]
    return f"dry_cases.py:{number}"


class DryRun(WithPyTorch):
    def dry(self, *words, flags=(), code=0):
        """Returns the lines of JSON that a program printed, the report, and all of stderr."""
        command = PROGRAM, "run", "--dry-run", "--json", *flags, "--", *words
        done = self.run_command(*command, code=code)
        printed = [json.loads(it) for it in done.stdout.splitlines() if it.startswith(("[", '{"'))]
        return printed, json.loads(done.stderr.splitlines()[-1]), done.stderr

    def case(self, name, *flags, code=0):
        return self.dry("python", CASES, name, flags=flags, code=code)

    def test_the_gpu_follows_the_profile(self):
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        printed, report, _ = self.case("properties", "--sim", "l4", "--devices", "2")
        self.assertEqual(printed, [[2, "NVIDIA L4", 8, 9, 58]])

    def test_it_runs_out_of_memory_with_pytorchs_own_error(self):
        printed, report, errors = self.case("fills_the_gpu", "--sim", "8GiB", code=1)
        self.assertEqual(printed[-1], [7])
        self.assertIn(
            "Tried to allocate 1024.00 MiB. GPU 0 has a total capacity of 8.00 GiB", errors
        )
        self.assertEqual(report["cause"], "device-full")
        self.assertIn("runs out of memory on a simulated", report["dry_run"]["summary"])
        self.assertIn(line_of("fills"), report["largest"][0]["site"])

    def test_ids_masks_and_lengths_survive(self):
        printed, report, _ = self.case("values")
        padded = [[9, 6, 7, 0, 1], [12, 9, 0, 0, 1]]
        self.assertEqual(printed, [[[3, 2], padded, 5, 5], [2, 5.0]])
        self.assertEqual(report["dry_run"]["doubts"], [])

    def test_results_on_the_cpu_are_unchanged(self):
        printed, _, _ = self.case("cpu_is_unchanged")
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        real = self.run_command(PYTHON, CASES, "cpu_is_unchanged").stdout
        self.assertEqual(printed, [json.loads(real)])

    def test_values_that_are_only_printed_cast_no_doubt(self):
        _, report, _ = self.case("only_logs")
        self.assertEqual(report["dry_run"]["doubts"], [])
        self.assertEqual(len(report["iterations"]), 3)

    def test_each_line_that_depends_on_a_value_is_named(self):
        printed, report, _ = self.case("doubtful")
        self.assertEqual(printed, [[1000 * 1000]])
        doubts = report["dry_run"]["doubts"]
        self.assertEqual(len(doubts), 3)
        for doubt, kind in zip(doubts, ("shape", "size", "branch")):
            self.assertRegex(doubt, rf"{line_of(kind)}, .*{kind}")

    def test_a_float_that_chooses_a_size_is_named(self):
        (doubt,) = self.case("chooses_a_size")[1]["dry_run"]["doubts"]
        self.assertIn(line_of("chosen"), doubt)

    def test_a_cache_that_grows_under_the_peak_keeps_the_run_going(self):
        _, report, _ = self.case("grows_under_its_peak", "--sim", "8GiB", code=1)
        self.assertEqual(report["cause"], "device-full")

    def test_a_caught_error_is_called_so(self):
        self.assertIn("catches the error", self.case("skips_a_batch")[1]["dry_run"]["summary"])

    def test_cudnns_layers_run(self):
        self.assertEqual(self.case("cudnn")[0], [[[8, 8, 128], "CudnnRnnBackward0"]])

    def test_too_few_gpus_for_the_ranks_are_pointed_out(self):
        self.environment["LOCAL_WORLD_SIZE"] = "4"
        (doubt,) = self.case("properties", "--devices", "2")[1]["dry_run"]["doubts"]
        self.assertIn("--devices 4", doubt)

    def test_a_failure_is_traced_to_a_made_up_value(self):
        _, report, _ = self.case("fails_on_a_value", code=1)
        self.assertIn(line_of("read"), report["dry_run"]["doubts"][-1])

    def test_training_ends_by_itself(self):
        printed, report, errors = self.case("endless", "--iterations", "3")
        self.assertEqual(printed, [[0], [1]])
        self.assertIn("after step 3 of the optimizer", " ".join(report["notes"]))
        self.assertNotIn("Traceback", errors)

    def test_inference_ends_by_itself(self):
        _, report, _ = self.case("endless_inference")
        self.assertIn("its memory did not grow", " ".join(report["notes"]))

    def test_a_checkpoint_is_not_overwritten(self):
        (self.scratch / "model.pt").write_text("weeks of work")
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.scratch)
        printed, report, _ = self.case("saves")
        self.assertEqual(printed, [[["weight", "bias"]]])
        self.assertEqual(report["dry_run"]["doubts"], [])
        self.assertEqual(os.listdir(), ["model.pt"])
        self.assertEqual((self.scratch / "model.pt").read_text(), "weeks of work")
        self.assertIn("model.pt, out/last.pt", report["dry_run"]["held_back"][0])

    def test_an_operation_of_another_library_gets_its_results(self):
        printed, report, _ = self.case("other_libraries")
        self.assertEqual(printed, [[[8, 32769], [600, 300], [[0.5, 0], [0, 0.5]]]])
        self.assertIn("aten::_fft_r2c calls a library that is not", " ".join(report["notes"]))

    def test_an_unsupported_call_is_named(self):
        _, report, errors = self.case("unsupported_call", code=1)
        self.assertIn("not supported in a dry run", errors)
        self.assertIn("does not simulate cudaIpcGetMemHandle", " ".join(report["notes"]))

    def test_torch_compile_is_refused_by_name(self):
        printed, report, _ = self.case("compiles", code=2)
        self.assertEqual(printed, [["decorated"]])
        self.assertIn("does not support torch.compile", " ".join(report["notes"]))
        self.environment["TORCHDYNAMO_DISABLE"] = "1"
        self.case("compiles")

    def test_attention_takes_the_path_of_that_gpu(self):
        self.assertIn("Flash", self.case("attention", "--sim", "rtx4090")[0][0][0])
        self.assertNotIn("ScaledDotProduct", self.case("attention", "--sim", "t4")[0][0][0])

    def test_unused_memory_is_found(self):
        _, report, _ = self.case("keeps_a_tensor")
        reason = report["reasons"][0]
        self.assertEqual((reason["kind"], reason["bytes"]), ("unused", 4 * GIB))
        self.assertIn(line_of("unused"), reason["site"])

    def test_each_rank_has_its_own_gpu(self):
        launch = "torchrun", "--standalone", "--nproc-per-node", "2"
        printed, report, _ = self.dry(*launch, CASES, "ranks", flags=("--devices", "2"))
        self.assertEqual(sorted(printed), [[0, ["from 0"], 3, 0], [1, ["from 0"], 3, GIB]])
        first, second = (row["peak_used"] for row in report["ranks"]["rows"])
        self.assertAlmostEqual(second - first, GIB, delta=2 * MIB)
        self.assertEqual(report["dry_run"]["doubts"], [])

    def test_fit_finds_the_size_at_which_a_dry_run_fails(self):
        flags = "--dry-run", "--sim", "8GiB", "--verify", "--json"
        done = self.run_command(PROGRAM, "fit", *flags, "--", "python", CASES, "batch", "{}")
        fit = json.loads(done.stdout)
        self.assertIn((fit["largest"], True), [(it["size"], it["fits"]) for it in fit["verified"]])
        # The context takes 389 MiB and its first kernel 67, and fit keeps 64 for the driver.
        self.assertLess(fit["limit"], 8 * GIB - (389 + 67 + 64) * MIB)
        self.dry("python", CASES, "batch", str(fit["largest"] + 2), flags=("--sim", "8GiB"), code=1)
        self.assertIn("dry_run", fit)

    def test_debug_stops_at_a_line(self):
        commands = "-x", "break size >= 4GiB; continue; next line; variables", "--json"
        program = "python", CASES, "keeps_a_tensor"
        done = self.run_command(PROGRAM, "debug", "--dry-run", *commands, "--", *program)
        stop, _, listed = map(json.loads, done.stdout.splitlines()[-3:])
        self.assertIn(line_of("unused"), stop["site"])
        self.assertEqual(listed["variables"][0]["name"], "table")

    def test_an_example_needs_only_a_config(self):
        example = "python", "-m", "gpumem_examples.train", "llama-7b"
        _, report, _ = self.dry(*example, flags=("--sim", "rtx4090"), code=1)
        self.assertIn("runs out of memory", report["dry_run"]["summary"])
        # Llama 2 7B has 6,738,415,616 parameters.
        self.assertAlmostEqual(report["roles"]["parameter"]["bytes"], 2 * 6_738_415_616, delta=MIB)

    @unittest.skipIf(VERSION != RECORDED_VERSION, "the real runs were of another version")
    def test_peaks_are_those_of_a_real_h100(self):
        names = (
            "trainer-lora",
            "generate-greedy",
            "gpt2-fp16",
            "mixtral",
            "resnet50",
            "lstm",
            "fsdp",
        )
        for name in names:
            with self.subTest(name):
                printed, _, _ = self.dry("python", HERE.parent / "benchmarks/dry_programs.py", name)
                dry, real = printed[-1], REAL["programs"][name]
                self.assertAlmostEqual(
                    dry["peak_requested"] / real["peak_requested"], 1, delta=0.001
                )
                self.assertAlmostEqual(dry["outside"], real["outside"], delta=8 * MIB)

    @unittest.skipIf(VERSION != RECORDED_VERSION, "the real runs were of another version")
    def test_workspaces_are_close_to_those_of_a_real_h100(self):
        program = "python", HERE.parent / "benchmarks/workspaces.py", "--compare"
        printed, _, _ = self.dry(*program, flags=("--iterations", "0"))
        shares = {part: close / count for part, close, count in printed}
        self.assertGreater(shares["conv"], 0.9)
        self.assertEqual(shares["attention"], 1)
        self.assertGreater(shares["rnn"], 0.8)
