"""What all commands share in reading flags: dashes or underscores, no abbreviations, and our own errors."""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from pipeline.errors import Problem, SettingsError, did_you_mean, printable, quote
from pipeline.settings.declaration import Declaration
from pipeline.settings.values import Parser, switch

_FLAG = re.compile(r"--([A-Za-z][\w-]*)(=.*)?", re.DOTALL)


class FlagParser(argparse.ArgumentParser):
    """An argument parser that takes no abbreviations, and raises our own errors."""

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=formatter, **options)

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message.removeprefix("argument "), f"See {self.prog} --help.")

    def parse_known(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        def underscored(argument: str) -> str:
            found = _FLAG.fullmatch(argument)
            flag = f"--{found[1].replace('-', '_')}" if found else ""
            return flag + (found[2] or "") if found and flag in self.flags else argument

        return self.parse_known_args([underscored(argument) for argument in arguments])

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        values, unknown = self.parse_known(arguments)
        if unknown:
            raise SettingsError(*self.unknown(unknown[0]))
        return values

    def unknown(self, argument: str, other_flags: Iterable[str] = ()) -> Problem:
        if not argument.startswith("-"):
            return Problem(f"{quote(argument)} belongs to no flag", f"See {self.prog} --help.")
        flag = argument.partition("=")[0]
        name = "--" + flag.lstrip("-").replace("-", "_")
        longer = [known for known in self.flags if known.startswith(name)]
        hint = f"Did you mean {longer[0]}? " if longer else did_you_mean(name, [*self.flags, *other_flags])
        if name.startswith("--no_") and (opposite := f"--{name[5:]}") in self.flags:
            hint = f"Leave it out; or, to undo a --config file, type {opposite}=false. "
        return Problem(f"unknown flag {printable(flag)}", f"{hint}See {self.prog} --help.")


def checked(parse: Parser) -> Parser:
    """One of `config.values`' parsers as an argparse `type`."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as expected:
            raise argparse.ArgumentTypeError(f"{quote(text)} is not {expected}") from None

    return convert


def add_setting(group: Any, name: str, declaration: Declaration, default: Any, aliases: Sequence[str] = ()) -> None:
    """Its value is left as text, for `Config` to parse; and is absent unless the flag was given."""
    options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS, "metavar": declaration.metavar or "N"}
    if declaration.parse is switch:
        # With a value too, as a Flex Template passes it, or to undo a --config file's.
        options |= {"nargs": "?", "const": True, "metavar": "BOOL"}
    elif declaration.many:
        options |= {"nargs": "+", "action": "extend"}
    help = describe(declaration, default).replace("%", "%%")
    group.add_argument(f"--{name}", *aliases, help=help, **options)


def shown_default(default: Any) -> str:
    if default is None or default is False:
        return ""
    return " ".join(default) if isinstance(default, tuple) else str(default)


def describe(declaration: Declaration, default: Any) -> str:
    notes = [f"only {', '.join(declaration.only)}"] if declaration.only else []
    notes += [f"default: {shown_default(default)}"] if shown_default(default) else []
    return declaration.help + (f" ({'; '.join(notes)})" if notes else "")
