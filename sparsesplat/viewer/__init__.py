"""`view`: a browser viewer on loopback, built on viser, which follows a workspace as it trains."""
