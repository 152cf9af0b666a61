"""Traces cases.py on a real PyTorch. See run.sh."""

import json
import unittest

from standins import HAS_TRACKER, HERE, MIB, PROGRAM, PYTHON, VERSION, OnStandins

CASES = HERE / "cases.py"


def line_of(source):
    (number,) = (n for n, line in enumerate(CASES.read_text().splitlines(), 1) if source in line)
    return f"cases.py:{number} "


class Tracing(OnStandins):
    def untraced(self, case):
        return json.loads(self.run_command(PYTHON, CASES, case).stdout)

    def traced(self, case, code=0, launcher=()):
        """What the program printed, and the report."""
        run = [PROGRAM, "run", "--json", "--"]
        done = self.run_command(*run, PYTHON, *launcher, CASES, case, code=code)
        return json.loads(done.stdout or "null"), json.loads(done.stderr.splitlines()[-1])

    def assert_figures(self, case):
        own, report = self.traced(case)
        self.assertEqual({name: report["figures"][name] for name in own}, own)
        return report

    def test_counts_and_peaks_are_pytorchs_own_with_several_threads(self):
        self.assert_figures("churn")

    def test_a_training_loop_has_its_figures_and_roles(self):
        report = self.assert_figures("train")
        for role in ("parameter", "optimizer"):
            self.assertEqual(report["roles"][role]["most"], 8 * MIB, role)
        self.assertEqual("own history" not in str(report["notes"]), HAS_TRACKER, report["notes"])

    @unittest.skipUnless(HAS_TRACKER, "the history has no modules")
    def test_forward_and_backward_blocks_have_their_module(self):
        _, report = self.traced("train")
        self.assertLessEqual({"stages.0", "stages.1"}, {name for name, _ in report["modules"]})
        backward = [each for each in report["largest"] if "SinBackward0" in each["site"]]
        self.assertEqual({each["module"] for each in backward}, {"stages.1"}, report["largest"])

    @unittest.skipUnless(HAS_TRACKER, "the history has no modules")
    def test_no_block_gets_the_module_of_another_thread(self):
        _, report = self.traced("two_threads")
        backward = [each for each in report["largest"] if "Backward0" in each["site"]]
        self.assertTrue(backward)
        # The main thread is asleep, so its modules may still go by their class.
        self.assertLessEqual({each["module"] for each in backward}, {"stages.1", "Stage", None})

    @unittest.skipUnless(HAS_TRACKER, "the history has no modules")
    def test_a_module_that_replaces_another_has_its_own_path(self):
        self.assertEqual(self.traced("swap")[1]["modules"], [["new_head", 200 * MIB]])

    def test_the_heap_scan_names_a_cycle_and_does_not_collect_it(self):
        seen, report = self.traced("cycle")
        self.assertEqual(seen, self.untraced("cycle"))
        self.assertEqual(report["cause"], "device-full")
        keeper = report["keepers"][0]
        self.assertRegex(keeper["held_by"], "cycle.*Result")
        self.assertEqual(keeper["bytes"], seen["allocated"] * MIB)

    @unittest.skipUnless(VERSION >= (2, 11), "a node does not show what it has saved")
    def test_the_heap_scan_names_the_variable_that_keeps_graphs(self):
        _, report = self.traced("graph")
        self.assertEqual(report["keepers"][0]["held_by"], "the autograd graph of `total`")
        self.assertGreater(report["keepers"][0]["bytes"], 6000 * MIB)

    @unittest.skipUnless(VERSION >= (2, 11), "a node does not show what it has saved")
    def test_a_routine_scan_finds_the_holders_of_models_graphs_and_views(self):
        rows = self.traced("holders")[0]["rows"]
        named = {row.get("name"): row for row in rows}
        for name, held, release in (
            ("stages.0.gain", "`net`", "del net, optimizer, loss, outputs"),
            ("stages.0.gain.grad", "`net`", "del net, optimizer"),
            ("momentum_buffer of stages.0.gain", "`optimizer`", "del optimizer"),
            (None, "the autograd graph of `loss`", "del loss, outputs"),
        ):
            found = named[name]["held"], named[name]["release"], named[name]["function"]
            self.assertEqual(found, (held, release, "holders"))
        self.assertEqual(named["head"]["covered"], MIB)
        self.assertEqual(named["halves[0]"]["covered"], 32 * MIB)

    def test_routine_scans_change_neither_compilation_nor_collections(self):
        self.assertEqual(self.traced("routine_scans")[0], self.untraced("routine_scans"))

    def test_a_heap_scan_keeps_no_tensor_of_another_thread_alive(self):
        self.assertEqual(self.traced("threaded")[0], {"survived": True})

    def test_no_other_thread_runs_during_a_heap_scan(self):
        self.assertEqual(self.traced("scans_beside_a_thread")[0], {"scans": 50, "disturbed": 0})

    def test_a_large_heap_costs_little_memory_and_the_model_is_still_named(self):
        seen, report = self.traced("large_heap")
        self.assertLess(seen["growth"], 1.1)
        self.assertIn("heap scan stopped", str(report["notes"]))
        self.assertIn("stages.1.gain", [each["name"] for each in report["largest"]])

    @unittest.skipUnless(HAS_TRACKER, "the history does not go through the ring")
    def test_a_block_whose_free_was_lost_stops_counting(self):
        _, report = self.traced("frees_unseen")
        self.assertIn("Events were lost", str(report["notes"]))
        self.assertLess(report["figures"]["peak_used"], 310 * MIB)

    def assert_oversized_request(self):
        _, report = self.traced("too_much")
        self.assertEqual(report["requested_bytes"], 9216 * MIB)
        self.assertIn(line_of("torch.empty(mib"), str(report["evidence"]))
        self.assertEqual(report["largest"][0]["name"], "kept")

    def test_a_failure_has_its_size_its_line_and_the_names_of_what_was_alive(self):
        self.assert_oversized_request()

    @unittest.skipUnless(VERSION >= (2, 16), "the setting is newer")
    def test_a_request_that_is_rejected_before_cudamalloc_is_a_failure_too(self):
        self.environment["PYTORCH_CUDA_ALLOC_CONF"] = "throw_on_cudamalloc_oom:True"
        self.assert_oversized_request()

    @unittest.skipUnless(VERSION >= (2, 11), "older trackers are not told of pools")
    def test_a_graphs_private_pool_is_not_fragmentation(self):
        _, report = self.traced("graph_pool", code=1)
        self.assertEqual(report["cause"], "device-full")
        self.assertIn("private pools hold 4.88 GiB", report["advice"][0])

    def test_garbage_is_told_from_what_the_program_keeps(self):
        self.assertIn("gc.collect()", self.traced("cycles", code=1)[1]["advice"][0])

    def test_forked_workers_keep_their_collector(self):
        self.assertEqual(self.traced("loader")[0], {"collecting": 20, "workers": 20})

    @unittest.skipUnless(VERSION >= (2, 6), "empty_cache itself keeps the GIL")
    def test_other_threads_run_and_exit_while_the_driver_blocks(self):
        self.environment["STANDIN_SLOW_FREE"] = "600"
        self.assertEqual(self.traced("watchdog")[0], {"barked": True})

    def test_the_programs_own_history_is_as_it_is_untraced(self):
        seen, report = self.traced("own_history")
        self.assertEqual(seen, self.untraced("own_history"))
        self.assertEqual(report["figures"]["allocations"], 3)

    def test_compiled_graphs_are_unchanged(self):
        seen, report = self.traced("compiled")
        self.assertEqual(len(seen["graphs"]), 1)
        self.assertEqual(seen, self.untraced("compiled"))
        self.assertNotIn("not traced", str(report["notes"]).lower())

    def test_a_missing_hook_is_mentioned_only_where_there_are_tensors(self):
        self.assertNotIn("not traced", str(self.traced("helper_without_tensors")[1]["notes"]))
        self.assertIn("hook did not load", str(self.traced("helper_with_tensors")[1]["notes"]))

    @unittest.skipUnless(HAS_TRACKER, "the history has no modules")
    def test_tensors_from_the_drivers_pool_have_their_module_and_node_too(self):
        self.environment["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
        self.test_forward_and_backward_blocks_have_their_module()

    def test_torchrun_is_not_called_untraced(self):
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
        own, report = self.traced("train", launcher=launcher)
        self.assertEqual(report["figures"]["allocations"], own["allocations"])
        self.assertNotIn("not traced", str(report["notes"]).lower())

    def fitted(self, *options, case="train_for_ever"):
        program = [PYTHON, CASES, case, "{}"]
        done = self.run_command(PROGRAM, "fit", "--json", "--verify", *options, "--", *program)
        answer = json.loads(done.stdout)
        outcomes = [(run["size"], run["fits"]) for run in answer["verified"]]
        self.assertEqual(outcomes, [(answer["largest"], True), (answer["largest"] + 1, False)])
        return answer

    @unittest.skipUnless(HAS_TRACKER, "the history is read only at the end")
    def test_fit_finds_the_largest_batch_under_a_limit(self):
        answer = self.fitted("--limit", "2GiB")
        self.assertEqual((answer["recorded"], answer["limit"]), ([4, 8], 2048 * MIB))

    @unittest.skipUnless(HAS_TRACKER, "the history is read only at the end")
    def test_fit_heeds_the_programs_memory_fraction_and_lets_no_run_save(self):
        self.assertLessEqual(self.fitted(case="capped")["limit"], 2048 * MIB)
        self.assertFalse(self.saved.exists())

    @unittest.skipUnless(HAS_TRACKER, "the history is read only at the end")
    def test_fit_waits_for_every_optimizer_and_ends_a_short_job_between_its_saves(self):
        program = [PYTHON, CASES, "two_optimizers"]
        answer = json.loads(self.run_command(PROGRAM, "fit", "--json", "--", *program, "{}").stdout)
        self.assertEqual(self.saved.read_text(), "whole")
        self.run_command(*program, str(answer["safe"]))

    @unittest.skipUnless(HAS_TRACKER, "the history is read only at the end")
    def test_fit_goes_lower_on_a_card_that_the_usual_sizes_overfill(self):
        self.environment["STANDIN_MIB"] = "720"
        self.assertEqual(self.fitted()["recorded"], [2, 4])
