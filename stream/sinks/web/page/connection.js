// The WebSocket connection to the server, with automatic reconnection.

const RETRY_MS = 500;
const TIMEOUT_MS = 5000; // the status arrives at 4 Hz, and a network failure closes no socket
const TRY_AGAIN_LATER = 1013;
const LOST_MESSAGE = "The connection is lost.";
const token = new URLSearchParams(location.search).get("token");

export function buildUrl(path, query = {}) {
  const url = new URL(path, location.href);
  url.search = new URLSearchParams(token ? { ...query, token } : query);
  return url;
}

// Throws the server's message if it rejects the request.
export async function sendRequest(url, options = {}) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options }).catch(() => {
    throw new Error(LOST_MESSAGE);
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { isRejection: true });
  return response;
}

export class Connection {
  #socket;
  #watchdog;
  #reason = LOST_MESSAGE;
  #isRejection = false;

  constructor(listeners, query = {}) {
    Object.assign(this, { listeners, query });
    this.#open();
  }

  // Each socket has its own `requestPreview`, so that an old socket's requests never reach a new one.
  #open() {
    const url = buildUrl("live", this.query);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url));
    const requestPreview = (camera, height) => {
      if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ camera, height }));
    };
    socket.binaryType = "arraybuffer";
    socket.onclose = (event) => this.#retry(event.reason, event.code === TRY_AGAIN_LATER);
    socket.onmessage = ({ data }) => {
      [this.#reason, this.#isRejection] = [LOST_MESSAGE, false];
      this.#resetWatchdog();
      if (typeof data === "string") return this.listeners.onStatus(JSON.parse(data), requestPreview);
      const end = 4 + new DataView(data).getUint32(0);
      const header = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
      this.listeners.onPreview(header, new Blob([new Uint8Array(data, end)], { type: "image/jpeg" }));
    };
    this.#resetWatchdog();
  }

  #resetWatchdog() {
    clearTimeout(this.#watchdog);
    this.#watchdog = setTimeout(() => this.#retry(), TIMEOUT_MS);
  }

  async #retry(reason, isRejection) {
    clearTimeout(this.#watchdog);
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    if (reason) [this.#reason, this.#isRejection] = [reason, isRejection];
    // Browsers hide why a socket was rejected, and slow down sockets that keep failing. So plain requests go first.
    for (;;) {
      this.listeners.onLost(this.#reason, this.#isRejection);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      try {
        await sendRequest(buildUrl("."));
        return this.#open();
      } catch (error) {
        if (error.isRejection) [this.#reason, this.#isRejection] = [error.message, true];
      }
    }
  }
}
