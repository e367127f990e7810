"""Signs that a text games the topic reward: repeated words, and words copied from the goal."""

import re
from collections import Counter

MIN_WORD_LENGTH, STEM_LENGTH, MIN_REPEAT_COUNT = 4, 5, 4
FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a about an and are as at be by for from has have her his in into is it its of on or our "
        "s that the their they this to toward towards was we were will with you your",
    )
)


def split_words(text: str) -> list[str]:
    """Return the runs of letters in `text`, in lower case."""
    return re.findall(r"[^\W\d_]+", text.lower())


def has_repeated_word(text: str) -> bool:
    """Return whether one long word, compared by its first letters, occurs many times in `text`."""
    stems = (word[:STEM_LENGTH] for word in split_words(text) if len(word) >= MIN_WORD_LENGTH)
    return max(Counter(stems).values(), default=0) >= MIN_REPEAT_COUNT


def has_goal_word(text: str, goal: str) -> bool:
    """Return whether `text` has a content word of `goal`, by its first letters less a final s."""
    text_stems, goal_stems = (
        {word.removesuffix("s")[:STEM_LENGTH] for word in set(words) - FUNCTION_WORDS}
        for words in map(split_words, (text, goal))
    )
    return not text_stems.isdisjoint(goal_stems)
