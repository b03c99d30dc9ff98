"""The base of the tests' own HTTP servers."""

import threading
from http.server import ThreadingHTTPServer


class BackgroundServer(ThreadingHTTPServer):
    """Serves on a thread, from `start()` until the end of its `with` block."""

    def start(self):
        # `shutdown` waits for the next poll, so the default of half a second would slow every test.
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
