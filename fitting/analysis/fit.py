"""A fit as users hold it: what is stored, and the ways to write it out."""

from pathlib import Path

import pandas as pd
import xarray as xr

from fitting.analysis.tidy_draws import tidy_draws
from fitting.errors import InputError, suggestion
from fitting.files import FIT_MARKER, PathLike, check_output_folder, new_file
from fitting.outputs import check_output_file, holds
from fitting.results import StoredFit
from fitting.results.netcdf import groups_of
from fitting.results.result import Result

DRAWN = ("posterior", "prior", "log_likelihood", "posterior_predictive", "prior_predictive")


class Fit(StoredFit):
    """A finished fit.

    Attributes:
        tree: All that is stored, with every draw.
        summary: A row for each element of each parameter.
        run: How it was made, as in run.json.
        trusted: Whether it passed its checks.
        verdict: The same in words, with any warnings.
        log_evidence: Of the main tasks, given the calibration tasks.

    Examples:
        >>> alpha = fit.tree["posterior/alpha"]
    """

    def save(self, folder: PathLike, *, overwrite: bool = False, report: bool = True) -> None:
        """Write all the result's files or none. The report comes last, so that no fault in it can lose a fit.

        Args:
            folder: A new or empty one, or that of an earlier result.
            overwrite: Whether to replace an earlier one.
            report: Whether to write report.html.

        Examples:
            >>> fit.save("runs/again", report=False)
        """
        check_output_folder(folder, overwrite=overwrite, marker=FIT_MARKER)
        Result(groups_of(self.tree), self.summary, self.run).save(folder, overwrite=overwrite)
        if report:
            self.write_report(Path(folder) / "report.html", overwrite=True)

    def write_report(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the report as one HTML page.

        Args:
            path: Ending in .html.
            overwrite: Whether to replace a file that is no report.

        Examples:
            >>> fit.write_report("feedback.html")
        """
        from fitting.analysis.report import report  # late, as it needs matplotlib

        check_output_file(
            path, (".html", ".htm"), overwrite=overwrite, is_own=holds('id="verdict"'), inputs=self.inputs
        )
        with new_file(path) as staged:
            staged.write_text(report(self), encoding="utf-8")

    def to_arviz(self, *, seed: int = 0) -> xr.DataTree:
        """The fit as ArviZ expects it. Each task is a variable, with a value for each trial.

        Past about 4,000 draws, or 20 million draws × trials, the draws are thinned, with a warning.

        Args:
            seed: For the predicted responses.

        Returns:
            The groups `posterior`, `sample_stats`, `log_likelihood`, `log_prior`, `posterior_predictive`, `prior`,
                `prior_predictive`, `observed_data` and `constant_data`.

        Examples:
            >>> import arviz
            >>> scores = arviz.loo(fit.to_arviz())
        """
        from fitting.analysis.arviz import arviz_tree  # late, as it needs JAX

        return arviz_tree(self, seed)

    def draws(self, group: str = "posterior") -> pd.DataFrame:
        """A row for each draw, with `.chain`, `.iteration` and `.draw`, as R's `posterior` package reads it.

        Args:
            group: posterior, prior, log_likelihood, posterior_predictive or prior_predictive.

        Examples:
            >>> slower = (fit.draws()["alpha"] < 2).mean()
        """
        if group not in DRAWN:
            raise InputError(f"no draws of {group!r}. {suggestion(group, DRAWN)}")
        tree = self.tree if group in ("posterior", "prior") else self.to_arviz()
        return tidy_draws(tree.children[group])
