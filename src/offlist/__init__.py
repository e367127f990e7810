"""Does reranking a short list find the energy's minimum? Measure it.

Each public name is loaded on first use, so that `offlist --help` and the Snakefile need no pandas
or torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from offlist.auditing.arrays import audit, audit_batches
    from offlist.auditing.bounds import Bounds
    from offlist.auditing.result import Audit
    from offlist.comparing.compare import compare_searches
    from offlist.comparing.prompts import Prompted
    from offlist.comparing.result import Comparison
    from offlist.model.explorer import Explorer
    from offlist.processors.aware_search import AwareSearch
    from offlist.processors.certified_search import CertifiedSearch
    from offlist.processors.probe import Probe
    from offlist.processors.token_scoring import score_alone
    from offlist.rewards.classifier import ClassifierReward
    from offlist.rewards.embedding import EmbeddingReward
    from offlist.rewards.similarity import compute_similarity_guess
    from offlist.search.aware import AwareList
    from offlist.search.certified import certified_search

__version__ = "0.1.0"
__all__ = [
    "Audit",
    "AwareList",
    "AwareSearch",
    "Bounds",
    "CertifiedSearch",
    "ClassifierReward",
    "Comparison",
    "EmbeddingReward",
    "Explorer",
    "Probe",
    "Prompted",
    "audit",
    "audit_batches",
    "certified_search",
    "compare_searches",
    "compute_similarity_guess",
    "score_alone",
]

MODULE_BY_PUBLIC_NAME = {
    "Audit": "offlist.auditing.result",
    "AwareList": "offlist.search.aware",
    "AwareSearch": "offlist.processors.aware_search",
    "Bounds": "offlist.auditing.bounds",
    "CertifiedSearch": "offlist.processors.certified_search",
    "ClassifierReward": "offlist.rewards.classifier",
    "Comparison": "offlist.comparing.result",
    "EmbeddingReward": "offlist.rewards.embedding",
    "Explorer": "offlist.model.explorer",
    "Probe": "offlist.processors.probe",
    "Prompted": "offlist.comparing.prompts",
    "audit": "offlist.auditing.arrays",
    "audit_batches": "offlist.auditing.arrays",
    "certified_search": "offlist.search.certified",
    "compare_searches": "offlist.comparing.compare",
    "compute_similarity_guess": "offlist.rewards.similarity",
    "score_alone": "offlist.processors.token_scoring",
}


def __getattr__(name: str) -> Any:
    if name not in MODULE_BY_PUBLIC_NAME:
        raise AttributeError(f"module 'offlist' has no attribute {name!r}")
    from offlist.plumbing.requirements import require_version

    # Check at import time: otherwise an audit would fail only after the expensive generation.
    require_version("numpy", (2, 0))
    require_version("scipy", (1, 15))
    if MODULE_BY_PUBLIC_NAME[name].startswith(("offlist.processors", "offlist.comparing")):
        require_version("transformers", (4, 57))
    return getattr(import_module(MODULE_BY_PUBLIC_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
