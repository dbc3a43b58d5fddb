"""Help pages as plain text, in sections. Unlike a table, that never cuts an option's name to fit."""

from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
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
