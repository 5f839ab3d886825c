"""The entry point that MONAI Label loads."""

from monailabel.interfaces.app import MONAILabelApp

from proxyseg.lib.server.app import ProxySegApp


class App(ProxySegApp, MONAILabelApp):
    """MONAI Label takes only a class that lists MONAILabelApp among its direct bases."""
