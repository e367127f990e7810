"""Random sequences of user actions on a small run.

After each action a target is built, and three invariants are checked: its published files equal
those of a clean build on the same weights, no published file coexists with other inputs than it
was rendered from, and no edit of the user is lost.
OFFLIST_ACTS=60 runs a long sequence, which also retrains, and OFFLIST_SEED selects another.
"""

import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from forked_snakemake import run_forked_snakemake
from helpers import (
    CONFIG_ARGUMENTS,
    append_text,
    commit_all,
    read_published_files,
    replace_in_file,
    run_git,
    run_snakemake,
)

from offlist.pipeline.cache.digests import compute_checksum

pytestmark = pytest.mark.slow
ACTION_COUNT, SEED = int(os.getenv("OFFLIST_ACTS", "8")), int(os.getenv("OFFLIST_SEED", "0"))
SETTINGS = ("title=null", "title=Another", "near_minima={tolerance: 0.5}", "primer={steps: 4}")
# (module, original text, edited text). Each is toggled, so that earlier cache keys recur.
CODE_EDITS = (
    ("studies/search/claims.py", "(0.95, ", "(0.01, "),
    ("studies/search/figures.py", ", 2.1, ", ", 2.61, "),
    ("studies/near_minima/measure.py", "EXCERPT_TOKEN_COUNT = 12", "EXCERPT_TOKEN_COUNT = 3"),
    ("plumbing/errors.py", "DISK_FULL_MESSAGE = ", 'DISK_FULL_MESSAGE = "Edited. " + '),
)
EDITABLE_OUTPUTS = (
    "report/chapter.tex",
    "report/claims.json",
    "report/data/search.csv",
    "figures/model.svg",
)
USER_EDIT_MARKER = b"my own line"
BACKUP_NAME = re.compile(r"\.edited-|earlier")
# Path prefixes of the files that each target publishes.
TABLE_PREFIXES = ("report/data/", "report/numbers", "report/claims", "figures/")
CHAPTER_PREFIXES = (
    "report/fragment",
    *(f"report/chapter.{suffix}" for suffix in ("pdf", "tex", "md", "html", "bib", "bbl")),
)
PREFIXES_BY_TARGET = {
    "figures": TABLE_PREFIXES,
    "pdf": (*TABLE_PREFIXES, *CHAPTER_PREFIXES),
    "arxiv": (*TABLE_PREFIXES, *CHAPTER_PREFIXES),
    "docx": TABLE_PREFIXES,
    "notebook": ("report/data/",),
}
# What a target publishes beyond the files of the reference build.
EXTRA_PREFIXES_BY_TARGET = {
    "arxiv": ("report/arxiv",),
    "docx": ("report/chapter.docx",),
    "notebook": ("report/explore",),
}
# By the prefixes of rendered files, the prefixes of the files that they are rendered from.
INPUT_PREFIXES = {
    ("report/numbers", "report/claims", "figures/", "report/explore"): ("report/data/",),
    (*CHAPTER_PREFIXES, "report/chapter.docx"): TABLE_PREFIXES,
    ("report/arxiv",): (*TABLE_PREFIXES, *CHAPTER_PREFIXES),
}
NOTEBOOK_CELL = """# %%
value = open("mine.csv").read()
open("saved.csv", "w").write(value)
print(f"value {value}")
"""
PENALTY_SOURCE = """def penalty(batch, generator):
    return float(open("scale.txt").read()) * batch.states.square().mean()
"""
PENALTY_SETTING = (
    "arms={baseline: {penalty: mine, depends_on: [scale.txt]}, "
    "regularized: null, contrastive: null, likelihood: null, ranking: null}"
)


def iterate_renderings(files):
    """Yield (name, content, inputs) for each rendered file, except edited files and backups."""
    unedited_files = {
        name: content
        for name, content in files.items()
        if USER_EDIT_MARKER not in content and not BACKUP_NAME.search(name)
    }
    for prefixes, input_prefixes in INPUT_PREFIXES.items():
        inputs = {name: files[name] for name in unedited_files if name.startswith(input_prefixes)}
        yield from (
            (name, files[name], inputs) for name in unedited_files if name.startswith(prefixes)
        )


class SimulatedUser:
    """Applies actions to `project`, a copy of `finished_run`, and checks the invariants."""

    def __init__(self, project, finished_run, rng):
        self.project, self.finished_run, self.rng = project, finished_run, rng
        self.setting, self.next_target = SETTINGS[0], None
        self.user_lines, self.line_ids = [], itertools.count()
        self.reference_builds, self.rendered_inputs = {}, {}
        self.has_killed_run = self.has_deleted_history = False
        self.record_renderings(read_published_files(project))
        notebook = project / "report/source/explore.py"
        notebook.write_text(notebook.read_text().partition("# %%")[0] + NOTEBOOK_CELL)
        (project / "report/mine.csv").write_text("0")
        (project / "src/offlist/penalties/mine.py").write_text(PENALTY_SOURCE)
        (project / "scale.txt").write_text("1")
        commit_all(project)

    def build_arguments(self, target):
        return target, *CONFIG_ARGUMENTS, "--config", self.setting

    def edit_prose(self):
        append_text(self.project / "report/source/chapter.md", f"\nWord{self.rng.randrange(99)}.\n")

    def edit_code(self):
        module, original_text, edited_text = self.rng.choice(CODE_EDITS)
        path = self.project / "src/offlist" / module
        if edited_text in path.read_text():
            replace_in_file(path, edited_text, original_text)
        else:
            replace_in_file(path, original_text, edited_text)

    def edit_output(self):
        self.user_lines.append(line := b"%s %d." % (USER_EDIT_MARKER, next(self.line_ids)))
        append_text(self.project / self.rng.choice(EDITABLE_OUTPUTS), line.decode())

    def edit_notebook_input(self):
        (self.project / "report/mine.csv").write_text(str(self.rng.randrange(10**6)))
        self.next_target = "notebook"

    def edit_penalty_input(self):
        path = self.project / "scale.txt"
        path.write_text("2" if path.read_text() == "1" else "1")
        self.setting = PENALTY_SETTING

    def switch_setting(self):
        self.setting = self.rng.choice([setting for setting in SETTINGS if setting != self.setting])

    def restore_from_git(self):
        pathspec = self.rng.choice(["figures", "report", "report/data", "report/manifests", "."])
        # A commit made while the figures were withdrawn has no file to restore there.
        if run_git(self.project, "ls-files", "--", pathspec):
            run_git(self.project, "checkout", "--", pathspec)
        # The user has asked git to discard these edits.
        self.user_lines = [line for line in self.user_lines if self.is_line_preserved(line)]
        if self.rng.random() < 0.3:
            commit_all(self.project)

    def delete_results(self):
        pattern = self.rng.choice(
            ["results", "results/*", "results/*", "results/*/*/*", ".snakemake"]
        )
        paths = sorted(self.project.glob(pattern))
        for path in self.rng.sample(paths, min(2, len(paths))):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.has_deleted_history |= not (self.project / "results/published.json").exists()

    def delete_all_output(self):
        run_snakemake(self.project, "--delete-all-output", *self.build_arguments("pdf"))

    def kill_run(self):
        self.rng.choice([self.edit_prose, self.edit_code, self.switch_setting])()
        with subprocess.Popen(
            [sys.executable, "-m", "snakemake", *self.build_arguments("pdf")],
            cwd=self.project,
            start_new_session=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            time.sleep(self.rng.uniform(2, 8))
            os.killpg(process.pid, signal.SIGKILL)
        self.has_killed_run = True

    def is_line_preserved(self, line):
        return any(line in content for content in read_published_files(self.project).values())

    def is_mistaken_for_edit(self, content):
        """Without results/published.json, a version that git restored looks like a user's edit."""
        if not self.has_deleted_history:
            return False
        paths = [self.project / "results/published.json", *self.project.glob("report/manifests/*")]
        return not any(compute_checksum(content) in path.read_text() for path in paths)

    def record_renderings(self, files, prefixes=("",)):
        for name, content, inputs in iterate_renderings(files):
            if name.startswith(prefixes):
                self.rendered_inputs.setdefault((name, content), []).append(inputs)

    def assert_no_mixed_runs(self, files):
        for name, content, inputs in iterate_renderings(files):
            recorded_inputs = self.rendered_inputs.get((name, content), [])
            # A killed run may have published a version that no check has recorded.
            if (self.has_killed_run and not recorded_inputs) or self.is_mistaken_for_edit(content):
                continue
            assert any(
                all(recorded.get(path, inputs[path]) == inputs[path] for path in inputs)
                for recorded in recorded_inputs
            ), name

    def build_reference(self):
        """Return the files that `pdf` publishes in a copy of the first run without renderings."""
        edited_names = [f"src/offlist/{module}" for module, *_ in CODE_EDITS]
        edited_names.append("report/source/chapter.md")
        if self.setting == PENALTY_SETTING:
            edited_names += ["scale.txt", "src/offlist/penalties/mine.py"]
        state = (self.setting, *((self.project / name).read_text() for name in edited_names))
        if state not in self.reference_builds:
            directory = self.project.with_name("reference build")
            shutil.copytree(
                self.finished_run, directory, ignore=shutil.ignore_patterns(".snakemake")
            )
            renderings = (f"results/{stage}" for stage in ("numbers", "figures", "chapter"))
            for name in ("figures", "report", *renderings):
                shutil.rmtree(directory / name)
            shutil.copytree(self.project / "report/source", directory / "report/source")
            for name in edited_names:
                shutil.copy(self.project / name, directory / name)
            run_snakemake(directory, *self.build_arguments("pdf"))
            self.reference_builds[state] = read_published_files(directory)
            self.record_renderings(self.reference_builds[state])
            shutil.rmtree(directory)
        return self.reference_builds[state]

    def build_and_check(self):
        target = self.next_target or self.rng.choice(["pdf", "figures", *PREFIXES_BY_TARGET])
        self.next_target = None
        print("target", target)
        prefixes = PREFIXES_BY_TARGET[target] + EXTRA_PREFIXES_BY_TARGET.get(target, ())
        exit_code, output = run_forked_snakemake(self.project, self.build_arguments(target), {})
        if exit_code:
            # The only valid error: an edited table is the last copy of a measurement.
            error_pattern = r"offlist: .*report/data/.*`all`"
            assert re.search(error_pattern, output), output[-3000:]
            run_snakemake(self.project, *self.build_arguments("all"))
            prefixes = ("",)
        files = read_published_files(self.project)
        for name, content in self.build_reference().items():
            if name.startswith(PREFIXES_BY_TARGET[target]):
                assert files.get(name) == content, name
        self.record_renderings(files, prefixes)
        self.assert_no_mixed_runs(files)
        if target == "notebook":
            assert files["report/saved.csv"] == files["report/mine.csv"]
            assert b"value " + files["report/mine.csv"] in files["report/explore.ipynb"]
        assert [line for line in self.user_lines if not self.is_line_preserved(line)] == []
        backup_names = filter(BACKUP_NAME.search, files)
        unneeded_backups = [name for name in backup_names if USER_EDIT_MARKER not in files[name]]
        assert not unneeded_backups or self.has_deleted_history


def test_random_actions_keep_published_files_consistent_and_lose_no_edit(project, finished_run):
    user = SimulatedUser(project, finished_run, rng := random.Random(SEED))
    # Some faults need two actions with no build between them. These can be the second.
    follow_up_actions = [
        user.edit_output,
        user.switch_setting,
        user.restore_from_git,
        user.delete_results,
    ]
    actions = [
        user.edit_prose,
        user.edit_code,
        *follow_up_actions,
        user.kill_run,
        user.edit_notebook_input,
    ]
    if len(actions) < ACTION_COUNT:  # each of these costs a training run
        actions += [user.edit_penalty_input, user.delete_all_output]
    # Shuffled rounds, so that even a short sequence includes every action.
    sequence = [action for _ in range(ACTION_COUNT) for action in rng.sample(actions, len(actions))]
    for first_action in sequence[:ACTION_COUNT]:
        for action in [first_action, *rng.sample(follow_up_actions, rng.randrange(2))]:
            print(action.__name__)
            action()
        user.build_and_check()
