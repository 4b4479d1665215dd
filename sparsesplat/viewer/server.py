"""A viser server that shows its scene to this machine's user only."""

from typing import Any
from urllib.parse import urlsplit

import viser

LOOPBACK = "127.0.0.1"


class PrivateServer(viser.ViserServer):
    """Loopback is not enough: any site open in the user's browser can reach it, and viser would answer."""

    def __init__(self, port: int, title: str) -> None:
        super().__init__(LOOPBACK, port, title, verbose=False)
        self.gui.configure_theme(show_share_button=False, show_logo=False)

    def request_share_url(self, verbose: bool = True) -> None:
        """Any client may ask for this, which would publish the scene through a tunnel."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_websock_server":  # the one moment at which it exists and does not yet listen
            value.on_client_connect(self._turn_strangers_away)

    async def _turn_strangers_away(self, client: Any) -> None:
        connection = self._websock_server._live_connections[client.client_id]
        host, origins = connection.request.headers["Host"], connection.request.headers.get_all("Origin")
        is_local = urlsplit(f"//{host}").hostname in (LOOPBACK, "localhost", "::1")
        if not is_local or origins not in ([], [f"http://{host}"]):
            await connection.close(1008, "Open the address that sparsesplat printed.")
