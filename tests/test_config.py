import shutil

import pytest
from helpers import ROOT, copy_project, parse_job_counts, run_snakemake

from offlist.pipeline.config.loading import load_config
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.schema import read_yaml

PRESETS = sorted({path.stem for path in (ROOT / "config").glob("*.yaml")} - {"config"})


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"sedes": [0]}, "`sedes` is unknown.*`seeds`"),
        ({"train": {"step": 3}}, "`train.step` is unknown.*`steps`"),
        ({"arms": {"mine": {"wieght": 3}}}, "`arms.mine.wieght` is unknown.*`weight`"),
        ({"train": {"steps": "many"}}, "`train.steps` is 'many'.*integer"),
        ({"train": {"steps": True}}, "`train.steps` is True.*number"),
        ({"train": {"learning_rate": "nan"}}, "`train.learning_rate`.*finite"),
        ({"search": {"list_sizes": [8, 20_000]}}, "`search.list_sizes`.*20000.*16392"),
        ({"search": {"settings": {"world": {"world": -1}}}}, "`search.settings.world.world`"),
        ({"seeds": []}, "`seeds`.*at least 1"),
        ({"seeds": [1, 1]}, "`seeds`.*unique"),
        ({"corpus": "no/such/path"}, "`corpus` is 'no/such/path'"),
        ({"encoding": "klingon"}, "`encoding`.*cp1252"),
        ({"out": 7}, "`out` is 7.*--configfile"),
        ({"out": "a{b}"}, "`out`.*braces"),
        ({"title": {"a": "b"}}, "`title`.*--configfile"),
        ({"arms": ["basline"]}, "`arms`.*'basline'.*baseline"),
        ({"arms": {"mine": {"penalty": "vicreg"}}}, "`arms.mine.penalty`.*sigreg"),
        ({"controls": {"collapsed": {"train": {"stps": 1}}}}, "`controls.collapsed.train.stps`"),
        (
            {"arms": {"ranking": {"parameters": {"heat": 1}}}},
            "`arms.ranking.parameters`.*temperature, negatives, power",
        ),
        (
            {"variants": {"flatter_draws": {"arms": ["baseline"]}}},
            "`variants.flatter_draws.parameters`.*no parameter",
        ),
        ({"repair": {"probes": 10}}, "`repair`.*`probes`.*`rank`"),
        ({"model": {"width": 1_000_000}}, "`model.width`.*4,096"),
        ({"model": {"width": 4096, "layers": 48}}, "`model`.*`vocabulary`.*5,000,000,000"),
        ({"train": {"evaluations": 10**9}}, "`train.evaluations`.*limit.* 1,000"),
        ({"seeds": list(range(10_000))}, "`seeds`.{,200} 100 entries"),
        ({"authors": [{"nmae": "A"}]}, "`authors.0.nmae`.*`name`"),
        ({"variants": {"a": {"model": {"widht": 8}}}}, "`variants.a.model.widht` is unknown"),
        ({"variants": {"a": {"model": {"width": 4096, "layers": 48}}}}, "`variants.a`.*limit"),
        ({"variants": {"a": {"seeds": [1, 1]}}}, "`variants.a.seeds`.*unique"),
        ({"guided": {"prompts": 4}}, "`guided`.*`contexts`"),
        ({"model": {"heads": 3}}, "`model`.*`heads`"),
    ],
)
def test_invalid_config_raises_one_line_error_naming_the_key(overrides, pattern):
    with pytest.raises(OfflistError, match=pattern) as error_info:
        load_config(overrides).build_run_configs()
    assert "\n" not in str(error_info.value)


def test_string_values_are_parsed():
    config = load_config({"train": {"learning_rate": "3e-4", "steps": "20"}, "seeds": ["4"]})
    assert (config.train.learning_rate, config.train.steps, config.seeds) == (3e-4, 20, [4])
    assert config.train.batch_size == load_config().train.batch_size
    arms = load_config({"arms": {"regularized": {"penalty": "null"}, "likelihood": "null"}}).arms
    assert arms["regularized"].penalty is None and "likelihood" not in arms


def test_home_directory_is_expanded(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_config({"out": "~/runs"}).out == str(tmp_path / "runs")


def test_arms_can_be_selected_removed_and_added():
    assert list(load_config({"arms": ["regularized"]}).arms) == ["regularized"]
    arms = load_config({"arms": {"likelihood": None, "gentle": {"penalty": "sigreg"}}}).arms
    assert list(arms) == ["baseline", "regularized", "contrastive", "ranking", "gentle"]


def test_arm_deleted_from_local_config_is_not_restored(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "config", tmp_path / "config")
    config_path = tmp_path / "config/config.yaml"
    config_path.write_text(
        "".join(line for line in config_path.open() if "noise_hinge" not in line)
    )
    monkeypatch.chdir(tmp_path)
    assert "contrastive" not in load_config().arms


def test_default_config_builds_expected_models():
    names = list(load_config().build_run_configs())
    assert len(set(names)) == 5 * 3 + 2 + 2 * 2 + 1
    designs = load_config().build_run_configs(on_request=True)
    assert len(designs) == 3 * (2 + 2 + 1) + 2 * 3 and not designs.keys() & set(names)
    largest = designs["ranking-longer_and_wider-seed0"]
    assert (largest.model.width, largest.model.state, largest.train.steps) == (256, 64, 2400)


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_is_valid_and_has_separate_output_directory(preset):
    config = load_config(read_yaml(ROOT / f"config/{preset}.yaml"))
    assert config.out == f"runs/{preset}"
    assert config.build_run_configs() and config.build_run_configs(on_request=True)


@pytest.mark.parametrize("preset", ["config", *PRESETS])
def test_size_variants_scale_with_the_preset(preset):
    config = load_config(read_yaml(ROOT / f"config/{preset}.yaml"))
    run_configs = config.build_run_configs(on_request=True)
    scales = {"longer": (4, 1), "wider": (1, 2), "longer_and_wider": (4, 2)}
    for variant, (step_scale, width_scale) in scales.items():
        run_config = run_configs[f"baseline-{variant}-seed0"]
        assert run_config.train.steps == step_scale * config.train.steps
        assert run_config.model.width == width_scale * config.model.width
        assert run_config.model.hidden == width_scale * config.model.hidden


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_dry_run_of_a_preset_plans_every_model(preset, tmp_path):
    path = f"config/{preset}.yaml"
    config = load_config(read_yaml(ROOT / path))
    project = copy_project(tmp_path / "project")
    job_counts = parse_job_counts(
        run_snakemake(project, "all", "designs", "--dry-run", "--configfile", path)
    )
    assert job_counts["train_model"] == len(
        config.build_run_configs() | config.build_run_configs(on_request=True)
    )


def test_depends_on_reaches_run_configs_and_is_not_serialized(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = {"arms": {"ranking": {"depends_on": ["weights.txt"]}}}
    with pytest.raises(OfflistError, match=r"arms\.ranking\.depends_on.*weights\.txt"):
        load_config(overrides)
    (tmp_path / "weights.txt").touch()
    config, default_config = load_config(overrides), load_config()
    default_run_configs = default_config.build_run_configs()
    for name, run_config in config.build_run_configs().items():
        assert run_config.depends_on == (["weights.txt"] if name.startswith("ranking") else [])
        assert run_config.model_dump() == default_run_configs[name].model_dump()
    assert config.dump_without_labels() == default_config.dump_without_labels()


def test_penalty_parameters_reach_run_configs_and_description():
    config = load_config({"arms": {"ranking": {"parameters": {"temperature": "1e-2"}}}})
    run_configs = config.build_run_configs()
    assert run_configs["ranking-seed0"].parameters == {"temperature": 0.01}
    assert run_configs["ranking-flatter_draws-seed0"].parameters == {
        "temperature": 0.01,
        "power": 0.5,
    }
    assert "32" in config.describe_penalties()["ranking"].split()
