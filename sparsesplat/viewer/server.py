"""A viser server that shows its scene to this machine's user only."""

from typing import Any
from urllib.parse import urlsplit

import viser

LOOPBACK = "127.0.0.1"
LOCAL_NAMES = LOOPBACK, "localhost", "::1"
POLICY_VIOLATION = 1008  # WebSocket's closing code


class PrivateServer(viser.ViserServer):
    """Listens on loopback, and refuses other sites' pages.

    Loopback alone is not enough: any site that is open in the user's browser can reach it, and viser would answer.
    """

    def __init__(self, port: int, title: str) -> None:
        super().__init__(LOOPBACK, port, title, verbose=False)
        self.gui.configure_theme(show_share_button=False, show_logo=False)

    def request_share_url(self, verbose: bool = True) -> None:
        """Does nothing. In viser it publishes the scene through a tunnel, and any client may ask for that."""

    def __setattr__(self, name: str, value: Any) -> None:
        """Put the check on viser's inner server as it is assigned, when it exists and does not yet listen."""
        super().__setattr__(name, value)
        if name == "_websock_server":
            value.on_client_connect(self._refuse_other_sites)

    async def _refuse_other_sites(self, client: Any) -> None:
        """Close a connection unless it was made to a local name, and by the viewer's own page or by no page."""
        connection = self._websock_server._live_connections[client.client_id]
        host = connection.request.headers["Host"]
        origins = connection.request.headers.get_all("Origin")
        is_local = urlsplit(f"//{host}").hostname in LOCAL_NAMES
        is_own_page = origins in ([], [f"http://{host}"])
        if not (is_local and is_own_page):
            await connection.close(POLICY_VIOLATION, "Open the address that sparsesplat printed.")
