"""The chapter's tables of the pretrained models' texts and outcomes."""

from offlist.model.design import LIST_SIZE
from offlist.paper.claims import TableRows, table
from offlist.paper.results import NotMeasuredError, Results
from offlist.paper.template_values import format_token
from offlist.paper.text import Text, to_markdown
from offlist.studies.guided.design import (
    DECODING_CONFIGS,
    ONE_PICK,
    RERANK,
    TOPIC_METHODS,
    DecodingConfig,
    TopicMethod,
)

EXAMPLE_TEXT_COUNT, EXAMPLE_POSITION_COUNT, CONTEXT_WORD_COUNT = 3, 3, 7
LABEL_BY_KIND = {
    "unguided": "no guidance",
    "top": "top-{k}",
    "aware": "aware list",
    "similar": "similarity list",
    "one_pick": "one off-list pick",
    "bias": "logit bias",
    "best_of": "best of {k} samples",
}


def format_method_label(method: TopicMethod) -> str:
    """Return the chapter's name for `method`, without its weight."""
    label = LABEL_BY_KIND[method.kind].format(k=method.k)
    if method.prompted:
        return "prompt" if method.kind == "unguided" else f"prompt + {label}"
    return label


def _format_rule_label(rule: DecodingConfig) -> str:
    if not rule.weight and not rule.sampled:
        return "no guidance"
    return f"up to {rule.max_evaluations}" if rule.k is None else f"top-{rule.k}"


@table(id="guided_texts")
def build_text_pair_table(results: Results) -> TableRows:
    """Yield the first texts with an off-list pick, beside the rerank's from the same prompt."""
    picks = results.rows("guided_picks", method=ONE_PICK.name).head(EXAMPLE_TEXT_COUNT)
    if picks.empty:
        raise NotMeasuredError
    samples = results.rows("guided_samples").set_index(["rule", "prompt"])
    yield "Topic", "Both methods write", f"The top-{LIST_SIZE} goes on", "One off-list pick goes on"
    for pick in picks.itertuples():
        rerank, one_pick = (
            samples.loc[f"topic.{method.name}", pick.prompt] for method in (RERANK, ONE_PICK)
        )
        prefix, token = one_pick.text[: pick.start], one_pick.text[pick.start : pick.end]
        bold_token = f"**{to_markdown(token)}**" if token.strip() else ""
        remainder = one_pick.text[pick.end :]
        continuations = (
            to_markdown(rerank.text.removeprefix(prefix)),
            f"{bold_token}{' ' if remainder[:1].isspace() else ''}{to_markdown(remainder)}",
        )
        yield (
            Text(one_pick.aim),
            Text(prefix),
            *(
                f"…{text}{' ✓' if sample.aim == sample.model_label else ''}"
                for text, sample in zip(continuations, (rerank, one_pick), strict=True)
            ),
        )


@table(id="topic_methods")
def build_topic_method_table(results: Results) -> TableRows:
    results.rows("guided_topics")
    yield "Method", "Weight", "On topic", "No goal word", "Log-perplexity", "Repeats", "Calls"
    for name, method in TOPIC_METHODS.items():
        on_topic, without_goal_words, loss, repeats, evaluations = (
            results[f"guided_topics.{name}.{measure}"]
            for measure in (
                *("on_topic", "on_topic_without_goal_words"),
                *("log_perplexity", "repeats", "evaluations"),
            )
        )
        label, weight = format_method_label(method), str(method.weight or "")
        cells = on_topic.ranged, without_goal_words, loss.ranged, repeats, evaluations
        yield label, weight, *map(str, cells)


@table(id="sentiment_rules")
def build_sentiment_rule_table(results: Results) -> TableRows:
    results.rows("guided_rules")
    yield "Picks", "List", "Weight", "Target sentiment", "Final reward", "Log-perplexity", "Calls"
    for name, rule in DECODING_CONFIGS.items():
        attained, reward, loss = (
            results[f"guided_rules.{name}.{measure}"]
            for measure in ("attained", "reward", "log_perplexity")
        )
        evaluation_count = results.numbers.get(f"guided_rules.{name}.evaluations", "")
        decoding_mode = "sampled" if rule.sampled else "greedy"
        decoding_mode += ", log" if rule.reward == "log_sentiment" else ""
        outcomes = attained.ranged, str(reward), loss.ranged, str(evaluation_count)
        yield decoding_mode, _format_rule_label(rule), str(rule.weight), *outcomes


@table(id="contrastive_minima")
def build_contrastive_minima_table(results: Results) -> TableRows:
    yield "Method", "End of the context", "Top token", "Minimum", "Its rank"
    for energy, energy_record in results.load_json("guided_steps")["contrastive"].items():
        for index, case in enumerate(energy_record["first"][:EXAMPLE_POSITION_COUNT]):
            context = " ".join(case["context"].split()[-CONTEXT_WORD_COUNT:])
            name = "" if index else energy.replace("_", " ")
            tokens = map(format_token, (case["first_choice"], case["minimum"]))
            yield name, f"…{to_markdown(context)}", *tokens, case["rank"]
