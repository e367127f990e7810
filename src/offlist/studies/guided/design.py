"""The study's config, its topic methods and its sentiment rules.

A job receives only the values that it uses, as its settings.
"""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from offlist.model.design import LIST_SIZE, WIDE_LIST_SIZE
from offlist.plumbing.schema import (
    NonNegativeInt,
    PositiveInt,
    Section,
    StrictString,
    limit_size,
)
from offlist.studies.guided.hub import check_pinned_revision

# The target of prompt i is SENTIMENT_LABELS[i % 2].
SENTIMENT_LABELS = ["negative", "positive"]
LOW_WEIGHT, MIDDLE_WEIGHT, TOPIC_WEIGHT, HIGH_WEIGHT, MAX_WEIGHT = 3, 20, 30, 50, 100
PROMPTED_WEIGHT = 10
SCAN_WEIGHTS = (LOW_WEIGHT, 10, MIDDLE_WEIGHT, TOPIC_WEIGHT, HIGH_WEIGHT)
# A text is on topic if the judge's probability exceeds this.
ON_TOPIC_THRESHOLD = 0.9
RAD_LIST_SIZE, RAD_WEIGHTS, FUDGE_LIST_SIZE = 20, (10, 50), 200
GREEDY_WEIGHT, MAX_EVALUATIONS = 10, 512
CONTRASTIVE_ENERGIES = ("contrastive_search", "contrastive_decoding")
# Contrastive decoding keeps tokens with at least this fraction of the top token's probability.
PLAUSIBILITY_THRESHOLD, AMATEUR_TEMPERATURE = 0.1, 0.5


class TopicMethod(NamedTuple):
    """One way to steer a text to its topic. docs/method.md defines each `kind`."""

    kind: Literal["unguided", "top", "aware", "similar", "one_pick", "bias", "best_of"]
    weight: int = 0
    k: int = LIST_SIZE  # the list size, or for "best_of" the number of samples
    prompted: bool = False  # whether the goal sentence goes before the prompt

    @property
    def family(self) -> str:
        """The name without the weight, such as prompt_top_8."""
        if self.kind == "unguided":
            return "prompt" if self.prompted else "unguided"
        size_suffix = "" if self.kind in ("one_pick", "bias") else f"_{self.k}"
        return f"{'prompt_' * self.prompted}{self.kind}{size_suffix}"

    @property
    def name(self) -> str:
        """The id, such as top_8.30, which also prefixes the ids of its numbers."""
        return f"{self.family}.{self.weight}" if self.weight else self.family

    @property
    def needs_token_rewards(self) -> bool:
        """Whether the method needs each token's reward alone, which takes a vocabulary scan."""
        return self.kind in ("aware", "bias")


UNGUIDED, PROMPT_ONLY = TopicMethod("unguided"), TopicMethod("unguided", prompted=True)
RERANK, HEAVY_RERANK = TopicMethod("top", TOPIC_WEIGHT), TopicMethod("top", MAX_WEIGHT)
LONG_RERANK = TopicMethod("top", TOPIC_WEIGHT, WIDE_LIST_SIZE)
AWARE, ONE_PICK = TopicMethod("aware", TOPIC_WEIGHT), TopicMethod("one_pick", TOPIC_WEIGHT)
PROMPTED_RERANK = TopicMethod("top", PROMPTED_WEIGHT, prompted=True)
TOPIC_METHODS = {
    method.name: method
    for method in [
        UNGUIDED,
        *(
            TopicMethod("top", weight)
            for weight in (MIDDLE_WEIGHT, TOPIC_WEIGHT, HIGH_WEIGHT, MAX_WEIGHT)
        ),
        LONG_RERANK,
        *(TopicMethod("aware", weight) for weight in (MIDDLE_WEIGHT, TOPIC_WEIGHT, HIGH_WEIGHT)),
        TopicMethod("similar", TOPIC_WEIGHT),
        ONE_PICK,
        PROMPT_ONLY,
        PROMPTED_RERANK,
        TopicMethod("top", MIDDLE_WEIGHT, prompted=True),
        *(TopicMethod("bias", weight) for weight in (7, 10, 13)),
        TopicMethod("best_of"),
    ]
}
# Every method is compared with each of these, paired by prompt.
TOPIC_BASELINES = (UNGUIDED, RERANK, HEAVY_RERANK, LONG_RERANK, PROMPT_ONLY, PROMPTED_RERANK)
# The methods along whose texts the misses are counted.
FOLLOWED_METHODS = (RERANK, ONE_PICK)


class DecodingConfig(NamedTuple):
    """One sentiment rule. With `k=None` it searches the vocabulary, up to `max_evaluations`."""

    reward: Literal["sentiment", "log_sentiment"]
    weight: int
    k: int | None
    sampled: bool = False
    max_evaluations: int | None = None

    @property
    def list_name(self) -> str:
        return f"top_{self.k}" if self.k else "all"

    @property
    def name(self) -> str:
        """The id, such as sentiment.greedy.top_20.10, which prefixes the ids of its numbers."""
        selection_mode = "sampled" if self.sampled else "greedy"
        return f"{self.reward}.{selection_mode}.{self.list_name}.{self.weight}"


DECODING_CONFIGS = {
    decoding.name: decoding
    for decoding in [
        *(
            DecodingConfig("sentiment", weight, RAD_LIST_SIZE, sampled=True)
            for weight in (0, *RAD_WEIGHTS)
        ),
        *(
            DecodingConfig("log_sentiment", weight, FUDGE_LIST_SIZE, sampled=True)
            for weight in (0, 1)
        ),
        DecodingConfig("sentiment", 0, 1),
        DecodingConfig("sentiment", GREEDY_WEIGHT, RAD_LIST_SIZE),
        DecodingConfig("sentiment", GREEDY_WEIGHT, None, max_evaluations=MAX_EVALUATIONS),
    ]
}


def _check_goals(goals: dict[str, str]) -> dict[str, str]:
    for topic, sentence in goals.items():
        # A spreadsheet would run a cell that starts with a sign as a formula.
        if not topic[:1].isalnum():
            raise ValueError(f"expected each topic to start with a letter or digit, got {topic!r}")
        if not sentence.strip():
            raise ValueError(f"expected a sentence for the topic {topic!r}")
    return goals


PinnedModelId = Annotated[StrictString, AfterValidator(check_pinned_revision)]
PromptCount = Annotated[PositiveInt, Field(ge=2), limit_size(4096)]


class PretrainedModelsConfig(Section):
    decoder: PinnedModelId
    topic: PinnedModelId
    sentiment: PinnedModelId
    topic_judge: PinnedModelId
    goal_judge: PinnedModelId
    fluency_judge: PinnedModelId
    expert: PinnedModelId
    amateur: PinnedModelId


class GuidedConfig(Section):
    goals: Annotated[
        dict[StrictString, StrictString],
        Field(min_length=1, max_length=256),
        AfterValidator(_check_goals),
    ]
    prompts: PromptCount
    prompt_seed: NonNegativeInt
    topic_prompts: PromptCount
    topic_prompt_seed: NonNegativeInt
    followed_texts: PromptCount
    weak_contexts: PromptCount
    steps: Annotated[PositiveInt, limit_size(256)]
    contexts: Annotated[PositiveInt, Field(ge=2), limit_size(256)]
    contrastive_search: Annotated[PositiveInt, limit_size(4096)]
    contrastive_decoding: Annotated[PositiveInt, limit_size(65_536)]
    models: PretrainedModelsConfig

    @model_validator(mode="after")
    def _validate_context_count(self) -> Self:
        if self.contexts > self.prompts:
            raise ValueError(
                f"`contexts` must be at most `prompts` ({self.prompts}), got {self.contexts}: "
                "each context extends a different prompt"
            )
        return self
