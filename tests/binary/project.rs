//! The manual's examples run, and its man page is complete.

use std::path::{Path, PathBuf};

use crate::support::*;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Blocks marked `gpumem` are scripts, `lesson` lessons, `toml` profiles, and `console` commands
/// that need no GPU.
#[test]
fn the_manuals_examples_run() {
    let mut examples = 0;
    for page in files_in(&Path::new(ROOT).join("assets/manual")) {
        let (text, place) = (std::fs::read_to_string(&page).unwrap(), Place::new());
        let topic = page.file_stem().unwrap().to_str().unwrap();
        assert_eq!(place.run(&["manual", topic, "--markdown"]).out, text);
        let shown = place.run(&["manual", topic]).out;
        assert!(shown.starts_with(text.lines().next().unwrap().trim_start_matches("# ")));
        for markup in ["```", "|---", "](", ".png"] {
            assert!(!shown.contains(markup), "{markup} in\n{shown}");
        }
        for (name, source) in [
            ("snapshot.pickle", "torch/train-default.pickle.gz"),
            ("small.pickle", "fit/gpt2-4.pickle.gz"),
            ("larger.pickle", "fit/gpt2-8.pickle.gz"),
            ("failed.pickle", "fit/gpt2-45.pickle.gz"),
            ("train.rec", "reasons/train.rec.gz"),
            ("error.log", "logs/torch211-fragmented.log"),
            ("buffer-assignment.txt", "jax/buffer-assignment.txt"),
        ] {
            std::fs::copy(fixture(source), place.path(name)).unwrap();
        }
        for (language, block) in
            text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
        {
            place.write("example", block);
            let commands = match language {
                "gpumem" => "gpumem-tui script example --sim h100",
                "lesson" => "gpumem-tui lesson example --json",
                "toml" => "echo sync | gpumem-tui script - --sim example",
                "console" => block,
                _ => continue,
            };
            let output = place
                .command("sh", &["-ec", &commands.replace("gpumem-tui", PROGRAM)])
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{}: {block}{}",
                page.display(),
                String::from_utf8_lossy(&output.stderr)
            );
            examples += 1;
        }
    }
    assert!(examples >= 10);
}

#[test]
fn the_man_page_has_each_commands_options_and_cites_no_other_page() {
    let page = Place::new().run(&["manual", "--man"]).out;
    assert!(page.contains(".SS compare") && page.contains(r"fail\-above"), "{page}");
    assert!(!page.contains("(1)"));
}
