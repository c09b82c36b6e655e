// An MCP client with no SDK in it, for tests that look at statuses, headers and bytes.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import { rotate, waitFor } from './util.js';

export const PROTOCOL_VERSION = '2025-11-25';

let lastId = 0;

export const rpc = (method, params, id = ++lastId) => ({ jsonrpc: '2.0', id, method, params });

export const notification = (method, params) => ({ jsonrpc: '2.0', method, params });

export const toolCall = (name = 'whoami', args = {}, id) =>
  rpc('tools/call', { name, arguments: args }, id);

export const initializeRequest = (params) =>
  rpc('initialize', {
    protocolVersion: PROTOCOL_VERSION,
    capabilities: {},
    clientInfo: { name: 'raw', version: '1' },
    ...params,
  });

export const bearer = (token) => (token ? { authorization: `Bearer ${token}` } : {});

export function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The finished blocks of an event stream: { event, data, id, retry, comment }, as present. */
export function parseEvents(text) {
  const blocks = [];
  let block = {};
  for (const line of text.split(/\r\n|\r|\n/).slice(0, -1)) {
    if (line === '') {
      if (Object.keys(block).length) blocks.push(block);
      block = {};
      continue;
    }
    const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(line);
    const name = field || 'comment';
    block[name] = name === 'data' && 'data' in block ? `${block.data}\n${value}` : value;
  }
  return blocks;
}

/** An HTTP answer. Its getters describe the body as far as it has arrived. */
export class Answer {
  #chunks = [];

  /** 'open', then 'ended' (cleanly), 'reset' (by the other side) or 'closed' (by the test). */
  state = 'open';

  constructor({ target, tag, rpcMethod, status, headers, source, close }) {
    Object.assign(this, { target, tag, rpcMethod, status, headers, source });
    const settle = (state) => {
      if (this.state === 'open') this.state = state;
    };
    this.close = () => {
      settle('closed');
      close();
    };
    source.on('data', (chunk) => this.#chunks.push(chunk));
    source.on('end', () => settle(source.rstCode ? 'reset' : 'ended'));
    source.on('error', () => settle('reset'));
    this.done = new Promise((resolve) => {
      source.on('close', () => {
        settle('reset');
        resolve(this);
      });
    });
  }

  get body() {
    return Buffer.concat(this.#chunks);
  }

  get text() {
    return this.body.toString();
  }

  get sessionId() {
    return this.headers['mcp-session-id'];
  }

  get events() {
    return parseEvents(this.text).filter((block) => 'data' in block);
  }

  get comments() {
    return this.text.match(/^:.*/gm) ?? [];
  }

  /** The JSON values in the body, whether it is JSON or an event stream. */
  get messages() {
    const streamed = this.headers['content-type']?.startsWith('text/event-stream');
    const texts = streamed ? this.events.map((event) => event.data) : [this.text];
    return texts.map(parseJson).filter(Boolean);
  }

  /** The JSON-RPC response. */
  get message() {
    return this.messages.findLast((message) => message.result || message.error);
  }

  get reason() {
    return this.message?.error?.data?.reason;
  }

  /** What a tool of the test servers returned. Fails unless the call succeeded. */
  get value() {
    const result = this.message?.result;
    assert.ok(result && !result.isError, `the call failed: ${this.status} ${this.text}`);
    return JSON.parse(result.content[0].text);
  }

  /** Waits for a message with this method, or that satisfies a function. */
  waitForMessage(wanted = () => true) {
    const test = typeof wanted === 'string' ? (message) => message.method === wanted : wanted;
    return waitFor(() => this.messages.find(test), `the message ${wanted}`);
  }

  /** Waits for this request's entry in the edge's access log. */
  logged() {
    return this.target.logged({ http_x_request_tag: this.tag });
  }
}

async function sendHttp1(target, url, { method, headers, body, ca, localAddress, agent = false }) {
  const options = { method, headers, ca, localAddress, agent, maxHeaderSize: 1 << 20 };
  const req = (ca ? https : http).request(url, { ...options, socketPath: target.socket });
  const close = () => req.destroy();
  req.on('close', target.lab.closeFirst(close)).on('error', close);
  const [source] = await once(req.end(body), 'response');
  return { status: source.statusCode, headers: source.headers, source, close };
}

async function sendHttp2(target, url, { method, headers, body, ca, localAddress }) {
  const origin = `${url.protocol}//${url.hostname}:${target.http2Port}`;
  const connection = http2.connect(origin, { ca, localAddress });
  const close = () => connection.destroy();
  connection.on('close', target.lab.closeFirst(close)).on('error', close);
  const head = { ':method': method, ':path': url.pathname + url.search, ...headers };
  const source = connection.request(head, { endStream: body === undefined });
  source.on('close', () => connection.close());
  if (body !== undefined) source.end(body);
  const [received] = await once(source, 'response');
  return { status: received[':status'], headers: received, source, close };
}

/** Sends a request on a new connection, and resolves as soon as the headers are in. */
export async function open(target, options = {}) {
  const { method = options.body === undefined ? 'GET' : 'POST', path = '', token } = options;
  const raw = typeof options.body === 'string' || Buffer.isBuffer(options.body);
  const body = raw ? options.body : JSON.stringify(options.body);
  const tag = randomUUID();
  const headers = Object.entries({
    accept: 'application/json, text/event-stream',
    'content-type': body === undefined ? undefined : 'application/json',
    'x-request-tag': tag,
    ...bearer(token),
    ...options.headers,
  }).filter(([, value]) => value !== undefined);
  const tls = target.options?.tls;
  const sent = await (options.http2 ? sendHttp2 : sendHttp1)(target, new URL(path, target.url), {
    ...options,
    method,
    body,
    headers: Object.fromEntries(headers),
    ca: tls && fs.readFileSync(tls.ca),
  });
  return new Answer({ target, tag, rpcMethod: options.body?.method, ...sent });
}

/** Like open(), but waits for the whole body. */
export const request = async (target, options) => (await open(target, options)).done;

/** Sends each request to the next of its targets, unless the option `via` names one. */
export class Session {
  constructor(targets, options = {}) {
    this.next = rotate(targets);
    this.options = options;
    this.id = options.id;
  }

  /** The same session with other defaults, such as { via }, { token } or { id }. */
  with(options) {
    const copy = new Session([], { ...this.options, id: this.id, ...options });
    copy.next = this.next;
    return copy;
  }

  /** Resolves at the headers. */
  open(options = {}) {
    const merged = { ...this.options, ...options };
    const headers = {
      'mcp-session-id': this.id,
      'mcp-protocol-version': PROTOCOL_VERSION,
      ...this.options.headers,
      ...options.headers,
    };
    return open(merged.via ?? this.next(), { ...merged, headers });
  }

  async post(body, options) {
    return (await this.open({ ...options, body })).done;
  }

  call(tool, args, options) {
    return this.post(toolCall(tool, args), options);
  }

  /** Resolves to { server, session, pid }: the backend's name and its own id for the session. */
  async whoami(options) {
    return (await this.call('whoami', {}, options)).value;
  }

  /** Opens the GET stream; resolves at the headers. */
  listen(options = {}) {
    return this.open({ ...options, headers: { accept: 'text/event-stream', ...options.headers } });
  }

  async delete(options) {
    return (await this.open({ ...options, method: 'DELETE' })).done;
  }
}

/** Makes the handshake, and fails unless it succeeds. `params` overrides those of initialize. */
export async function initialize(targets, { params, ...options } = {}) {
  const session = new Session(targets, options);
  const answer = await session.post(initializeRequest(params));
  assert.ok(answer.message?.result, `initialize failed: ${answer.status} ${answer.text}`);
  session.id = answer.sessionId;
  session.initializeAnswer = answer;
  const { status, text } = await session.post(notification('notifications/initialized'));
  assert.equal(status, 202, `notifications/initialized failed: ${status} ${text}`);
  return session;
}
