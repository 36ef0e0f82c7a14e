"""What was tested and how, so that it can be identified and repeated."""

from robustsign.report.report import Report

TITLE = "Provenance"


def content(report: Report) -> dict[str, object]:
    sizes: dict[str, set[int]] = {}
    for figure in report.results.figures:
        if figure.condition != "clean" or figure.is_headline:
            sizes.setdefault(figure.condition, set()).add(len(figure.images))
    # --limit, the data's size and the requirements all override the sample sizes, so the true ones are shown instead.
    settings = {
        key: _in_words(value)
        for key, value in report.results.info["settings"]["attack"].items()
        if value not in (None, []) and not key.endswith("_images")
    }
    return {"sizes": sizes, "settings": settings}


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
