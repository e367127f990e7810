"""Memoize the steps of a summary that most edits of the results leave unchanged.

A summary repeats them for every variant. Each cache key is the serialized input of its step, so an
edit that reaches a step still runs it.
"""

import pickle

from offlist.studies.designs import views
from offlist.studies.landscape import arms


def memoize_by_input(function, select_input):
    outputs = {}

    def call_memoized(results):
        key = pickle.dumps(select_input(results))
        if key not in outputs:
            outputs[key] = function(results)
        return outputs[key].copy()

    return call_memoized


def memoize_summary_steps(monkeypatch):
    def select_model_tables(results):
        return [results.frames.get(table) for table in views.MODEL_TABLES]

    derive_numbers = memoize_by_input(
        lambda view: list(arms.derive_arm_numbers.build(view)),
        lambda view: (select_model_tables(view), view.settings),
    )
    monkeypatch.setattr(
        views, "derive_arm_numbers", arms.derive_arm_numbers._replace(build=derive_numbers)
    )
    monkeypatch.setattr(
        arms, "build_model_frame", memoize_by_input(arms.build_model_frame, select_model_tables)
    )
