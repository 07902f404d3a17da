"""What all commands share in reading flags: dashes or underscores, no abbreviations, and our own errors."""

import argparse
import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from pipeline import __version__
from pipeline.common.errors import Problem, SettingsError, printable, quote
from pipeline.common.terminal import print_result
from pipeline.config.declaration import Declaration, spellings
from pipeline.config.rules import objectives_taking
from pipeline.config.values import Parser, switch
from pipeline.storage import without_secrets

_SWITCH = "BOOL"


class FlagParser(argparse.ArgumentParser):
    """An argument parser that takes no abbreviations, and raises our own errors."""

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        self._by_flag: dict[str, argparse.Action] = {}
        self._by_heading: dict[str, Any] = {}  # the argument groups
        super().__init__(
            prog,
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            exit_on_error=False,
            **options,
        )
        if self.add_help:
            self.add_version()

    def add_heading(self, heading: str, description: str | None = None) -> None:
        self._by_heading[heading] = self.add_argument_group(heading, description)

    def add_argument(self, *names: str, heading: str | None = None, **options: Any) -> argparse.Action:
        """As argparse's. The help lists the flag under `heading`, which must come from `add_heading`."""
        add = self._by_heading[heading].add_argument if heading else super().add_argument
        action: argparse.Action = add(*names, **options)
        self._by_flag |= dict.fromkeys(action.option_strings, action)
        return action

    def add_setting(self, name: str, declaration: Declaration, default: Any, heading: str | None = None) -> None:
        """Adds a setting's flag. Its value stays text, for `Config` to parse, and is absent unless it was given."""
        options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS, "metavar": declaration.placeholder}
        if declaration.parse is switch:
            # With a value too, as a Flex Template passes it, or to undo a --config file's.
            options |= {"nargs": "?", "const": True, "metavar": _SWITCH}
        elif declaration.many:
            options |= {"nargs": "+", "action": "extend"}
        help = describe(name, declaration, default).replace("%", "%%")
        self.add_argument(*spellings(name), heading=heading, help=help, **options)

    def add_version(self) -> None:
        about = "show the version and exit"
        self.add_argument(
            "--version", action=Answer, nargs=0, answer=lambda _: __version__, default=argparse.SUPPRESS, help=about
        )

    @property
    def flags(self) -> list[str]:
        return list(self._by_flag)

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message, f"See {self.prog} --help.")

    def parse_known(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """The values of this command's flags, and the other arguments."""
        try:
            return self.parse_known_args(list(map(self._with_underscores, arguments)))
        except argparse.ArgumentError as error:
            self.error(f"{error.argument_name}: {error.message}" if error.argument_name else error.message)

    def _with_underscores(self, argument: str) -> str:
        """Spells --chunk-size=8 as --chunk_size=8. What is not a flag of this command stays as it is."""
        name, equals, value = argument.partition("=")
        flag = "--" + name[2:].replace("-", "_")
        return flag + equals + value if name.startswith("--") and flag in self._by_flag else argument

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        values, unknown = self.parse_known(arguments)
        if unknown:
            raise SettingsError(*self.unknown(unknown[0]))
        return values

    def unknown(self, argument: str, suggest: Callable[[str], str] | None = None) -> Problem:
        """The problem of an argument that is no flag of ours. `suggest` gives the hint for a flag's name."""
        if not argument.startswith("-"):
            return Problem(f"{quote(without_secrets(argument))} belongs to no flag", f"See {self.prog} --help.")
        flag = argument.partition("=")[0]
        name = "--" + flag.lstrip("-").replace("-", "_")
        opposite = self._by_flag.get(f"--{name[5:]}") if name.startswith("--no_") else None
        if opposite and opposite.metavar == _SWITCH:
            hint = f"Leave it out; or, to undo a --config file, type --{name[5:]}=false. "
        elif opposite:
            hint = "Leave it out. "
        else:
            hint = suggest(name) if suggest else suggestion(closest_flag(name, self.flags))
        return Problem(f"unknown flag {printable(flag)}", f"{hint}See {self.prog} --help.")


class Answer(argparse.Action):
    """A flag that prints an answer and ends the command. `answer` is given the flag's value."""

    def __init__(self, answer: Callable[[Any], str], **options: Any) -> None:
        super().__init__(**options)
        self._answer = answer

    def __call__(self, parser: argparse.ArgumentParser, _: Any, value: Any, option_string: str | None = None) -> None:
        print_result(self._answer(value))
        parser.exit()


def closest_flag(name: str, flags: Sequence[str], other_flags: Iterable[str] = ()) -> str | None:
    """The flag that `name` abbreviates, or else the one that it most resembles, if any."""
    longer = [flag for flag in flags if flag.startswith(name)]
    return next(iter(longer or difflib.get_close_matches(name, [*flags, *other_flags], n=1, cutoff=0.7)), None)


def suggestion(flag: str | None) -> str:
    return f"Did you mean {flag}? " if flag else ""


def checked(parse: Parser) -> Parser:
    """One of `config.values`' parsers as an argparse `type`."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as expected:
            raise argparse.ArgumentTypeError(f"{quote(without_secrets(text))} is not {expected}") from None

    return convert


def shown_default(default: Any) -> str:
    if default is None or default is False:
        return ""
    return " ".join(default) if isinstance(default, tuple) else str(default)


def describe(name: str, declaration: Declaration, default: Any) -> str:
    only = objectives_taking(name)
    notes = [f"only {', '.join(only)}"] if only else []
    notes += [f"default: {shown_default(default)}"] if shown_default(default) else []
    return declaration.help + (f" ({'; '.join(notes)})" if notes else "")
