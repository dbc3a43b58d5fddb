"""Help pages as plain text, in sections. Unlike a table, that never cuts an option's name to fit."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Wraps each command's summary, which Typer would cut short."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(limit=200)) for name, each in self.commands.items()])


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer would put each argument in braces."""
        arguments = [str(each.metavar) for each in self.get_params(ctx) if each.param_type_name == "argument"]
        return ["[OPTIONS]", *arguments]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Options"
                if parameter.param_type_name == "argument":  # Typer would add its type, and that it is required.
                    usual, record = "Arguments", (str(parameter.metavar), getattr(parameter, "help", ""))
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)
