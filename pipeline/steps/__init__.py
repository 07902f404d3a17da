"""Records to curated documents. `base.py` says what a step is, and `runner.py` runs an input's list of them."""

import pkgutil

from pipeline.steps.base import Step

WHERE = "where"
FIELD = "field"
URL_BLOCKLIST = "url_blocklist"
FUNCTION = "function"
CONTAMINATED = "contaminated"

# Each step's module and class. A module is imported only by a run that uses it.
NAMED_STEPS = {  # which --filter takes by name
    "c4": "c4:C4",
    "fineweb_quality": "fineweb_quality:FineWebQuality",
    "extract_html": "extract_html:ExtractHtml",
    "gopher_quality": "gopher_quality:GopherQuality",
    "gopher_repetition": "gopher_repetition:GopherRepetition",
    "language": "language:Language",
    "pii": "pii:Pii",
    URL_BLOCKLIST: "url_blocklist:UrlBlocklist",
    "fasttext": "fasttext:FastText",
    WHERE: "where:Where",
}
RECIPES = {  # names for several entries of --filter
    "fineweb": ("language:en,min_score=0.65", "gopher_repetition", "gopher_quality", "c4", "fineweb_quality", "pii"),
}
_OTHER_STEPS = {
    "ftfy": "cleaning:Ftfy",
    "wikitext_detokenize": "cleaning:WikitextDetokenize",
    FIELD: "field:Field",
    FUNCTION: "user_function:UserFunction",
    CONTAMINATED: "decontaminate.step:Decontaminate",
}


def step_class(kind: str) -> type[Step]:
    found: type[Step] = pkgutil.resolve_name(f"{__name__}.{(NAMED_STEPS | _OTHER_STEPS)[kind]}")
    return found
