"""The browser view."""

from .view import WebView

__all__ = ["WebView"]
