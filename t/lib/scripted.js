import fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { buffer } from 'node:stream/consumers';
import { parseJson, PROTOCOL_VERSION } from './client.js';
import { listen } from './util.js';

/** One request to a scripted backend, with short ways to answer it. */
class Exchange {
  constructor(backend, req, res, body) {
    Object.assign(this, { backend, req, res, body, time: Date.now(), closed: false });
    this.method = req.method;
    this.url = req.url;
    this.headers = req.headers;
    this.session = req.headers['mcp-session-id'];
    this.message = parseJson(body);
    this.rpc = this.message?.method;
    res.on('close', () => (this.closed = true));
  }

  /** A string or Buffer is sent as it is, anything else as JSON. */
  reply(status, body = '', headers = {}) {
    const raw = typeof body === 'string' || Buffer.isBuffer(body);
    const data = raw ? body : JSON.stringify(body);
    this.res.statusCode = status;
    this.res.setHeader('Content-Type', raw ? 'text/plain' : 'application/json');
    for (const [name, value] of Object.entries(headers)) this.res.setHeader(name, value);
    this.res.end(data);
  }

  result(result, headers) {
    this.reply(200, { jsonrpc: '2.0', id: this.message.id, result }, headers);
  }

  /** Sends the headers of an event stream; go on with event(), res.write() and res.end(). */
  stream(headers = {}) {
    this.res.writeHead(200, { 'Content-Type': 'text/event-stream', ...headers }).flushHeaders();
  }

  event(message) {
    this.res.write(`event: message\ndata: ${JSON.stringify(message)}\n\n`);
  }

  /** Cuts the connection, after what was written so far. */
  drop() {
    this.req.socket.end();
  }

  /** Answers an initialize with success. */
  open(session = `${this.backend.name}-${this.backend.requests.length}`) {
    const serverInfo = { name: this.backend.name, version: '1' };
    const result = { protocolVersion: PROTOCOL_VERSION, capabilities: { tools: {} }, serverInfo };
    this.result(result, { 'Mcp-Session-Id': session });
  }

  /** Answers as a healthy server would; every tool acts like `whoami`. */
  normal() {
    if (this.method === 'GET') return this.stream();
    if (this.method === 'DELETE') return this.reply(200);
    if (this.rpc === 'initialize') return this.open();
    if (this.message?.id === undefined) return this.reply(202);
    const text = JSON.stringify({ server: this.backend.name, session: this.session });
    return this.result({ content: [{ type: 'text', text }] });
  }
}

/** An HTTP server in the test's own process, for faults that a real server will not show. */
export class ScriptedBackend {
  requests = [];

  constructor(lab, name, port, handler, { tls } = {}) {
    Object.assign(this, { lab, name, port, handler, address: `127.0.0.1:${port}` });
    this.url = `${tls ? 'https' : 'http'}://${this.address}/mcp`;
    const options = { keepAliveTimeout: 0, maxHeaderSize: 1 << 20 };
    const keys = tls && { key: fs.readFileSync(tls.key), cert: fs.readFileSync(tls.cert) };
    this.server = (tls ? https : http).createServer({ ...options, ...keys }, async (req, res) => {
      const body = await buffer(req).catch(() => null);
      if (!body) return;
      const exchange = new Exchange(this, req, res, body);
      this.requests.push(exchange);
      await this.handler(exchange);
    });
  }

  deletes() {
    return this.requests.filter((request) => request.method === 'DELETE');
  }

  async start() {
    await listen(this.server, { port: this.port, host: '127.0.0.1' });
    return this;
  }

  kill() {
    return new Promise((resolve) => {
      this.server.close(() => resolve());
      this.server.closeAllConnections();
    });
  }
}
