"""`tailrace config`."""

from pathlib import Path

from cyclopts import App

from tailrace.cli.output.messages import note
from tailrace.gateway.admin.model_names import model_table_warnings
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.server.configuration import check_can_start, read_configuration
from tailrace.gateway.settings.load import SettingsSource
from tailrace.text import one_line

config = App(name="config", help="Check the gateway's settings.")


@config.command
def check(
    *,
    config: Path | None = None,
    host: str | None = None,
    port: int | None = None,
    workers: int | None = None,
    upstream: str | None = None,
    data_dir: Path | None = None,
) -> None:
    """Check the settings and the files that they name, as `serve` would. It calls no upstream and opens no database.

    Parameters
    ----------
    config
        The settings file; tailrace.toml by default, if there is one.
    host
        As for `serve`.
    port
        As for `serve`.
    workers
        As for `serve`.
    upstream
        As for `serve`.
    data_dir
        As for `serve`.
    """
    source = SettingsSource.of(config, host=host, port=port, workers=workers, upstream=upstream, data_dir=data_dir)
    settings = source.load()
    configuration = read_configuration(settings, source.file)
    check_can_start(settings)
    known_models = SeatRules.of_gateway(settings, configuration.prices).models
    for remark in [*source.overruled(), *configuration.remarks(), *model_table_warnings(settings, known_models)]:
        note(remark)
    checked = (
        f"The settings in {source.file} are" if source.file else "There is no settings file. The other settings are"
    )
    print(one_line(f"{checked} valid."))
