"""The commands and their help. The work is in the modules beside this one, imported when a command runs."""

import inspect
import sys
from collections.abc import Callable
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from robustsign import __version__
from robustsign.cli import flags
from robustsign.cli.command_line import Commands
from robustsign.cli.failures import exit_status_of, fail_on_sudden_exit
from robustsign.core.allocator import collect_garbage_seldom, keep_freed_memory
from robustsign.core.errors import InputError
from robustsign.results.withdrawal import withdraw_verdict

if TYPE_CHECKING:
    from robustsign.cli.context import Context

app = typer.Typer(cls=Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
Command = Callable[..., int | None]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A name in the run, a saved model's folder, or your own file; add +patchcleanser to wrap it. Repeatable.",
    ),
]
Answers = Annotated[
    Path | None, typer.Option("--answers", metavar="FILE", help="A handout's filled table, in place of a model.")
]


def command(*groups: list[flags.Option]) -> Callable[[Command], Command]:
    """Register a command that takes a Context first, made from the common flags and those of `groups`."""
    shared = [flag for group in (*groups, flags.COMMON) for flag in group]

    def register(function: Command) -> Command:
        def invoke(parsed: typer.Context, **arguments: Any) -> None:
            def work() -> int | None:
                from robustsign.cli.context import Context

                given = {flag: arguments.pop(flag.parameter) for flag in shared}
                return function(Context(given, parsed.obj), **arguments)

            raise typer.Exit(exit_status_of(work))

        first = inspect.signature(invoke).parameters["parsed"]
        declared = [first, *list(inspect.signature(function).parameters.values())[1:]]
        added = [
            inspect.Parameter(
                flag.parameter, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag.annotation()
            )
            for flag in shared
        ]
        invoke.__signature__ = inspect.Signature(declared + added)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in declared + added}
        app.command(function.__name__.replace("_", "-"), help=function.__doc__)(invoke)
        return function

    return register


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """How a traffic sign recogniser holds up under weather, cameras, stickers and adversarial noise.

    Exit status: 0 done or passed, 1 a requirement failed, 2 bad input, 3 inconclusive, 4 any other failure.
    """


@command(flags.SCENE, flags.DATA, flags.METHOD, flags.RULES, flags.ATTACK)
def run(context: "Context") -> int:
    """Render, train, attack and report, skipping what is done."""
    withdraw_verdict(context.run.folder, replaces_results=True)
    from robustsign.cli import stages

    return stages.run_all(context)


@command(flags.SCENE)
def render(context: "Context") -> None:
    """Render the sign dataset in PyBullet."""
    with context.run.locked():
        context.render()


@command(flags.METHOD, flags.DATA)
def train_encoder(context: "Context") -> None:
    """Train Filter-VAE or another VAE, and fit its spn, mlp and linear heads."""
    from robustsign.cli import stages

    stages.train(context, encoder=True)


@command(flags.DATA, flags.RULES)
def train_baseline(
    context: "Context",
    names: Annotated[
        list[str], typer.Argument(help="cnn, kemlp-advtrain, kemlp-doa, fsr, all of these, or cnn-hardened.")
    ],
) -> None:
    """Train the models that Filter-VAE is compared with."""
    from robustsign.cli import stages

    stages.train(context, baselines=names)


@command(flags.DATA, flags.ATTACK, flags.MODEL)
def attack(
    context: "Context",
    models: Models = None,
    no_baselines: Annotated[
        bool, typer.Option("--no-baselines", help="Without --model: do not train missing baselines.")
    ] = False,
    answers: Answers = None,
) -> int:
    """Test models under corruptions and attacks, and write the report."""
    withdraw_verdict(context.run.folder, replaces_results=True)
    from robustsign.cli import handouts, stages

    if answers:
        return handouts.grade(context, answers, models or [], needs_requirements=False)
    return stages.attack(context, models or [], train_baselines=not no_baselines)


@command(flags.DATA, flags.VERIFY, flags.MODEL)
def verify(context: "Context", models: Models = None, answers: Answers = None) -> int:
    """Run what the requirements need, on more and more images until each is decided."""
    withdraw_verdict(context.run.folder, replaces_results=True)
    from robustsign.cli import handouts, stages

    if answers:
        return handouts.grade(context, answers, models or [], needs_requirements=True)
    return stages.verify(context, models or [])


@command(flags.DATA, flags.HANDOUT)
def handout(
    context: "Context",
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the pictures and the table.")],
) -> None:
    """Write test pictures and a table to fill in, for a rig that can only look at pictures."""
    from robustsign.cli import handouts

    handouts.handout(context, output)


@command(flags.DATA, flags.HARDEN, flags.MODEL)
def harden(
    context: "Context",
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="MODEL", help="Your ONNX or torch model, or one of the run.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="To write (default: RUN/exports/NAME-hardened.onnx)."),
    ] = None,
) -> None:
    """Fine-tune a model against threats, write it as ONNX, and compare before and after."""
    from robustsign.cli import harden

    harden.harden(context, models or [], output)


@command(flags.REQUIRE)
def report(
    context: "Context",
    runs: Annotated[list[Path] | None, typer.Argument(help="One run folder, or an old and a new one.")] = None,
    fail_if_worse: Annotated[
        bool,
        typer.Option(
            "--fail-if-worse",
            help="Exit 0 only if a loss beyond the margin is ruled out, 1 if anything is clearly worse, and else 3.",
        ),
    ] = False,
    margin: Annotated[
        str | None, typer.Option(metavar="SHARE", help="The loss that --fail-if-worse tolerates (default: 0.02).")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE.zip", help="Also pack the run's evidence into this one file.")
    ] = None,
) -> int:
    """Write the report again from stored results, compare two runs, or pack a run's evidence."""
    folders = runs or [context.run.folder]
    withdraw_verdict(folders[-1], replaces_results=False)
    from robustsign.cli import reporting

    return reporting.report(context, folders, fail_if_worse, margin, bundle)


@command([flag for flag in flags.DATA if flag.name != "--data"])
def data(context: "Context", path: Annotated[str, typer.Argument(help="A folder, CSV or npz file, or gtsrb.")]) -> None:
    """Show how a dataset is understood: layout, splits, classes, skipped files, overlaps."""
    from robustsign.cli import describe

    describe.describe_data(context, path)


@command(flags.MODEL, flags.STICKER_SIZE, flags.DECISION)
def predict(
    context: "Context", files: Annotated[list[Path], typer.Argument(help="Photos or videos.")], models: Models = None
) -> None:
    """Read the signs in photos, or track and read those in a video."""
    from robustsign.cli import using

    using.predict(context, files, models or [])


@command(flags.MODEL, flags.STICKER_SIZE)
def export(
    context: "Context",
    output: Annotated[Path | None, typer.Argument(help="The file to write (default: RUN/exports/NAME.onnx).")] = None,
    models: Models = None,
    output_option: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The same as OUTPUT.")
    ] = None,
) -> None:
    """Write our models and torch models as ONNX, or any ONNX model within PatchCleanser."""
    from robustsign.cli import using

    if output and output_option and output != output_option:
        raise InputError(f"Name one file to write, not both {output} and {output_option}.")
    using.export(context, models or [], output or output_option)


@command(flags.TRUST, flags.THREAT, flags.REPLAY)
def replay(
    context: "Context",
    place: Annotated[Path | None, typer.Argument(metavar="[RUN | FILE.zip]")] = None,
    models: Models = None,
) -> int:
    """Confirm a run's saved failures on its models again, or check a bundle of evidence."""
    if place and (place.is_file() or place.suffix.lower() == ".zip") and not place.is_dir():
        from robustsign.cli import bundles

        return bundles.replay_bundle(context, place, models or [])
    from robustsign.cli import checking

    return checking.replay_run(context, place or context.run.folder, models or [])


@command(flags.DATA, flags.CLUSTER, flags.THREAT)
def study(
    context: "Context",
    file: Annotated[Path, typer.Argument(help="A TOML file of methods, seeds and settings.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the records and the report (default: RUN/studies).")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop after N more trials. 0 only writes the report.")
    ] = None,
) -> None:
    """Train, measure and attack methods × seeds × settings, and report their means."""
    from robustsign.cli import research

    research.study(context, file, out or context.run.folder / "studies", trials)


@command(flags.DATA, flags.MODEL)
def metrics(context: "Context", models: Models = None) -> None:
    """Measure the disentanglement of trained encoders, or of your own."""
    from robustsign.cli import research

    # An encoder gives its means first, and then their log variances.
    model = context.settings.model
    model = model.model_copy(update={"model_output": model.model_output or "default"})
    context.settings = context.settings.model_copy(update={"model": model})
    research.metrics(context, models or [])


@command()
def example(context: "Context", folder: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Make small models, photos and requirements to try the other commands on."""
    from robustsign.example.writing import write_example

    write_example(folder)
    typer.echo(f"The example is in {folder}. There, try:")
    typer.echo("  robustsign verify --model supplier.onnx --data photos --require requirements.toml")


@command(flags.THREAT)
def threats(context: "Context") -> None:
    """List the conditions, with their units, their suites and what they run on."""
    from robustsign.cli import threats

    threats.list_threats(context)


@command()
def selftest(context: "Context") -> int:
    """Check the attacks on small models whose true robustness is known."""
    from robustsign.cli import checking

    return checking.selftest(context)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console has ≤
    fail_on_sudden_exit()
    keep_freed_memory()
    collect_garbage_seldom()
    app(prog_name="robustsign")
