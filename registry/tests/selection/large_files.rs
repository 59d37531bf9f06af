//! Large files, and files that are damaged throughout, take memory in proportion.

use std::fs;

use tilefeed::tuning::{Tuning, TuningFile};
use tilefeed::{Config, Registry, Source};
use tilefeed_sim::Model;

use crate::memory::measured;
use crate::support::{assert_says, dense, device, problem};
use crate::tuning::{LEAST, allowing, scratch};

/// A file of version 1, of about 150 bytes a plan.
fn tuning(problems: usize, plans: usize) -> String {
    let mut text = String::from("tilefeed_tuning = 1\n");
    for m in 1..=problems {
        text += &format!(
            "[[problem]]\nshape = \"{m}x512x512\"\nclass = {{ device = \"simulated H100\", target = \
             \"sim_sm90\", dtypes = [\"f16\", \"f16\", \"f16\"], layout = \"rc\", alignment = [16, 16] }}\nplans = [\n"
        );
        for parts in 1..=plans {
            text += &format!(
                "    {{ nanoseconds = {parts}, strategy = \"sync_strided\", versions = [1, 1], engine = \"mma\", \
                 role = \"main_flow_only\", tile = [64, 64, 32], stages = 2, split_k = {parts} }},\n"
            );
        }
        text += "]\n";
    }
    text + "[end]\n"
}

#[test]
fn a_tuning_file_takes_a_few_times_its_size_however_its_plans_are_spread() {
    let file = scratch();
    for text in [tuning(500, 24), tuning(1, 12_000)] {
        fs::write(&file.path, &text).unwrap();
        let (tuning, bytes) = measured(|| Tuning::load(&file.path).unwrap());
        assert!(bytes.most < 4 * text.len() as isize, "{}", bytes.most);
        let registry = Registry::new().unwrap().tuned(tuning);
        let explanation = registry.explain(&device(Model::H100), &problem("1x512x512 f16 rc"));
        assert_eq!(explanation.source, Source::Tuned);
    }
}

#[test]
fn a_damaged_tuning_file_is_refused_in_a_few_times_its_size() {
    let file = scratch();
    for damage in ["]", "=\n", "{", "a.b = [\n", "[[problem]]\n", "x"] {
        for start in ["", "tilefeed_tuning = 1\n"] {
            let text = format!(
                "{start}{}\n[end]\n",
                damage.repeat((10 << 20) / damage.len())
            );
            fs::write(&file.path, &text).unwrap();
            let (error, bytes) = measured(|| Tuning::load(&file.path).unwrap_err());
            assert!(
                bytes.most < 6 * text.len() as isize,
                "{damage}: {}",
                bytes.most
            );
            assert!(error.to_string().len() < 1000);
        }
    }
}

#[test]
fn an_open_tuning_file_is_parsed_again_only_after_another_run_has_changed_it() {
    let (scratch, client, registry) =
        (scratch(), Model::H100.client(), allowing(&["sync_strided"]));
    fs::write(&scratch.path, tuning(500, 24)).unwrap();
    let (mut file, parsing) = measured(|| TuningFile::open(&scratch.path).unwrap());
    let mut tune = |words| {
        let tune = || registry.tune_into(&client, &dense(words), &mut file, &LEAST, |_| ());
        let (tuned, bytes) = measured(tune);
        assert!(tuned.unwrap().outcomes[0].is_new);
        bytes.total
    };
    tune("32x32x32 f16 rc");
    assert!(tune("64x32x32 f16 rc") < parsing.total / 4);

    let saved = fs::read_to_string(&scratch.path).unwrap();
    fs::write(&scratch.path, saved.replace("\"7x512x512", "\"7x777x777")).unwrap();
    tune("96x32x32 f16 rc");
    let saved = fs::read_to_string(&scratch.path).unwrap();
    assert_says(saved, &["7x777x777", "\"32x32x32", "64x32x32", "96x32x32"]);
}

#[test]
fn a_config_of_as_many_rules_as_fit_knows_the_line_of_each() {
    let text = "[[rule]]\nwhen.m = 1\n".repeat(50_000) + "[[rule]]\n";
    let registry = Registry::from_config(Config::parse(&text).unwrap()).unwrap();
    let explanation = registry.explain(&device(Model::H100), &problem("8x8x8 f16 rc"));
    assert_eq!(explanation.rule.unwrap(), "the config, line 100001");
}
