"""What a reviewer would do with a changed model: `verify` it, and gate it against the accepted one.

Each kind of data has one file of requirements, written without knowledge of the defects. The good model and its
harmless changes must pass both, and no defect may pass either. A new feature adds the defects that it could hide.
"""

import robustsign
from robustsign.results.comparisons import compare_runs
from tests.helpers import requirements

MARGIN = 0.05


class Review:
    def __init__(self, good_model, folder, lines, conditions, **options):
        self.data, self.file, self.options = folder / "data", requirements(folder, *lines), options
        self.good_model, self.conditions = good_model, conditions
        self.accepted = self._attacked(good_model)

    def outcomes(self, model):
        """Those of `verify` and of the gate."""
        verified = robustsign.verify(model, self.data, self.file, **self.options)
        gate = compare_runs(self.accepted, self._attacked(model), margin=MARGIN).gate
        for undecided in (*verified.verdicts(), *gate.checks):
            print(undecided.outcome, undecided.explanation)  # shown if the test fails
        return verified.outcome, gate.outcome

    def of_attack(self, condition, folder, **options):
        """The review of one attack, on so few signs that only a total defeat is clear. The good model stands it."""
        (folder / "data").symlink_to(self.data)
        lines = [{"condition": condition, "at_least": 0.5}]
        review = Review(self.good_model, folder, lines, condition, **self.options, **options, limit=12, effort=0.1)
        assert all(figure.accuracy == 1 for figure in review.accepted.figures)
        return review

    def _attacked(self, model):
        return robustsign.evaluate(model, self.data, only=self.conditions, **self.options)
