"""What wrapping a model in PatchCleanser costs, in accuracy and in computation."""

from robustsign.report.report import Report

TITLE = "What the protection against stickers costs"


def content(report: Report) -> dict[str, object]:
    costs = report.results.evidence.patch_cleanser
    rows = [(report.cell(report.headline["clean"][model]), cost) for model, cost in costs.items()]
    return {"rows": rows} if rows else {}
