"""tvmnn serve"""

import contextlib
import json
from pathlib import Path

import click

from tvmnn.hardware.host import host_target, is_emulated
from tvmnn.remote.address import SERVER_PORT, Address, parse_address
from tvmnn.remote.secret import create_secret, get_secret_path, read_secret
from tvmnn.remote.server import Server, create_listener
from tvmnn.remote.session import fork_process
from tvmnn.remote.tracker import Registration, run_tracker
from tvmnn.support.subprocesses import describe_exit

_PORT = click.IntRange(0, 65535)


@click.command("serve", short_help="Let other machines run programs on this one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=_PORT, default=SERVER_PORT, show_default=True, help="0 picks a free one.")
@click.option("--secret-file", type=click.Path(dir_okay=False, path_type=Path), help="In place of the account's own.")
@click.option("--tracker", metavar="tracker://HOST:PORT/KEY", help="Offer this board to that tracker, under KEY.")
@click.option("--start-tracker", "tracker_port", type=_PORT, metavar="PORT", help="Run a tracker on this port.")
@click.option("--key", help="With --start-tracker: offer this board to it too, under this key.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON once it listens.")
def command(
    host: str,
    port: int,
    secret_file: Path | None,
    tracker: str | None,
    tracker_port: int | None,
    key: str | None,
    as_json: bool,
) -> None:
    """Run programs for the clients that have the secret, until Ctrl-C. A board with ssh does not need this."""
    if (key and tracker_port is None) or (tracker and tracker_port is not None):
        usage = "give either --tracker tracker://HOST:PORT/KEY, or --start-tracker PORT [--key KEY]"
        other_option = f"--start-tracker {tracker_port}" if tracker_port is not None else f"--key {key}"
        raise click.UsageError(f"{usage}; got {f'--tracker {tracker} and ' if tracker else ''}{other_option}")
    tracker_address = parse_address(tracker if "://" in tracker else f"tracker://{tracker}") if tracker else None
    if tracker_address and tracker_address.scheme != "tracker":
        raise click.UsageError(f"--tracker takes tracker://HOST:PORT/KEY, not {tracker!r}")
    path = get_secret_path(secret_file)
    create_secret(path)
    secret = read_secret(path)
    server_info: dict[str, object] = {"secret": str(path)}
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        if tracker_port is not None:
            with create_listener(host, tracker_port) as tracker_listener:
                process = fork_process(run_tracker, tracker_listener)
                stack.callback(process.kill)
                local_tracker = Address("tracker", *tracker_listener.getsockname()[:2])
            server_info["tracker"] = str(local_tracker)
            if not key:
                _print_server_info(server_info, as_json)
                process.join()
                raise click.ClickException(
                    f"the tracker at {local_tracker} stopped with {describe_exit(process.exitcode)}"
                )
            tracker_address = parse_address(f"{local_tracker}/{key}")
        listener = stack.enter_context(create_listener(host, port))
        socket_address = listener.getsockname()[:2]
        server = Server(listener, secret, Registration(tracker_address, *socket_address) if tracker_address else None)
        device = str(Address("rpc", *socket_address))
        server_info |= {"device": device, "target": host_target().name, "emulated": is_emulated()}
        _print_server_info(server_info | ({"tracker": str(tracker_address)} if tracker_address else {}), as_json)
        server.serve_forever()


def _print_server_info(server_info: dict[str, object], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(server_info))
        return
    if "device" in server_info:
        emulated = " (emulated: its times mean nothing)" if server_info["emulated"] else ""
        click.echo(f"Serving {server_info['target']}{emulated} at {server_info['device']}")
    if "tracker" in server_info:
        click.echo(f"The tracker is {server_info['tracker']}")
    click.echo(f"Clients need the secret in {server_info['secret']}")
