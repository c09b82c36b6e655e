// Clients, and servers whose calls take time, on bare sockets. They share a process and so a clock:
// a server says when it got a request, and the time until then is the request's wait.
import { randomUUID } from 'node:crypto';
import net from 'node:net';
import { initializeRequest, toolCall } from '../../lib/client.js';
import { sessionless } from '../../lib/generations.js';
import { freePort, listen, sleep, times } from '../../lib/util.js';

export const now = () => performance.now();

const header = (head, name) => new RegExp(`^${name}: *(.*)`, 'im').exec(head)?.[1];

const lines = (headers) =>
  Object.entries(headers)
    .map(([name, value]) => `${name}: ${value}\r\n`)
    .join('');

const frame = (first, headers, body) =>
  `${first}\r\n${lines(headers)}Content-Type: application/json\r\n` +
  `Content-Length: ${body.length}\r\n\r\n${body}`;

/** Calls `handle(head, body)` for each HTTP message. A chunked body keeps its framing. */
function onMessage(socket, handle) {
  let head;
  let text = '';
  socket.setEncoding('latin1').setNoDelay();
  socket.on('error', () => {});
  socket.on('data', (data) => {
    text += data;
    if (!head) {
      const end = text.indexOf('\r\n\r\n');
      if (end < 0) return;
      [head, text] = [text.slice(0, end), text.slice(end + 4)];
    }
    const whole = header(head, 'transfer-encoding')
      ? text.endsWith('0\r\n\r\n')
      : text.length >= (header(head, 'content-length') ?? 0);
    if (!whole) return;
    const message = [head, text];
    [head, text] = [undefined, ''];
    handle(...message);
  });
}

const OPENED = {
  protocolVersion: initializeRequest().params.protocolVersion,
  capabilities: { tools: {} },
  serverInfo: { name: 'bench', version: '1' },
};

const LOST = { id: null, error: { code: -32001, message: 'Session not found' } };

/** Takes as long over a request as its X-Work says. `limit` is for the proxy to keep. */
export class Server {
  /** What a call returns. */
  result = { content: [{ type: 'text', text: 'hello' }] };

  /** Gives the time that an initialize takes, in place of X-Work. */
  initializeTime = () => undefined;

  #sessions = new Set();
  #sockets = new Set();
  #listener = net.createServer((socket) => {
    this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket)));
    onMessage(socket, (head, body) => this.#answer(socket, head, body));
  });

  static async create(lab, limit) {
    const port = await freePort();
    const server = Object.assign(new Server(), { port, address: `127.0.0.1:${port}`, limit });
    lab.closeFirst(() => server.kill());
    await server.start();
    return server;
  }

  start() {
    return listen(this.#listener, { port: this.port, host: '127.0.0.1', backlog: 4096 });
  }

  /** Its sessions are lost. */
  kill() {
    this.#sessions.clear();
    this.#sockets.forEach((socket) => socket.destroy());
    return new Promise((resolve) => this.#listener.close(resolve));
  }

  #answer(socket, head, body) {
    const headers = { 'X-Server': this.address, 'X-Began': now() };
    const reply = (status, message) => {
      const text = message ? JSON.stringify({ jsonrpc: '2.0', ...message }) : '';
      socket.write(frame(`HTTP/1.1 ${status} -`, headers, text));
    };
    const session = header(head, 'mcp-session-id');
    const { id, method } = JSON.parse(body || '{}');
    if (session && !this.#sessions.has(session)) return reply(404, LOST);
    if (id === undefined) return reply(202);

    let [time, result] = [Number(header(head, 'x-work')), this.result];
    if (method === 'initialize') {
      this.#sessions.add((headers['Mcp-Session-Id'] = randomUUID()));
      [time, result] = [this.initializeTime() ?? time, OPENED];
    }
    if (time) setTimeout(reply, time, 200, { id, result }).unref();
    else reply(200, { id, result });
  }
}

function post(body, headers, time) {
  const usual = { Host: '127.0.0.1', Accept: 'application/json, text/event-stream' };
  return frame(
    'POST /mcp HTTP/1.1',
    { ...usual, ...headers, 'X-Work': time },
    JSON.stringify(body),
  );
}

// Requests, as text, that take their server `time` ms.

export const opening = (time = 0) => post(initializeRequest(), {}, time);

export const sessionCall = ({ session }, time = 0) =>
  post(
    toolCall(),
    { 'Mcp-Session-Id': session, 'MCP-Protocol-Version': OPENED.protocolVersion },
    time,
  );

export function sessionlessCall(time = 0, params = {}) {
  const { body, headers } = sessionless('tools/call', { name: 'echo', arguments: {}, ...params });
  return post(body, headers, time);
}

/** Sends each request on an idle connection to the proxy, or else on a new one. */
export class Client {
  #idle = new Set();

  constructor(proxy) {
    this.proxy = proxy;
  }

  #connect() {
    const socket = net.connect(this.proxy.port, '127.0.0.1');
    const forget = this.proxy.lab.closeFirst(() => socket.destroy());
    onMessage(socket, (head, body) => {
      if (header(head, 'connection') === 'close') socket.destroy();
      else this.#idle.add(socket);
      socket.emit('answer', head, body);
    });
    return socket.on('close', () => {
      forget();
      this.#idle.delete(socket);
      socket.emit('answer', '', '');
    });
  }

  /**
   * Resolves to { sent, began, ended, server, session, body, failure }. A request that reached no
   * server "began" when it failed.
   */
  send(request) {
    const [socket = this.#connect()] = this.#idle;
    const sent = now();
    this.#idle.delete(socket);
    socket.write(request, 'latin1');
    return new Promise((resolve) =>
      socket.once('answer', (head, body) => {
        const ended = now();
        const cause = () =>
          /"reason":"(\w+)"/.exec(body)?.[1] ?? (head ? `status ${head.slice(9, 12)}` : 'closed');
        resolve({
          sent,
          began: Number(header(head, 'x-began') ?? ended),
          ended,
          server: header(head, 'x-server'),
          session: header(head, 'mcp-session-id'),
          body,
          failure: body.includes('"result"') ? undefined : cause(),
        });
      }),
    );
  }

  /** Opens sessions until `count` are on `server`, or on any. Resolves to those, and the others. */
  async open(count, server) {
    const [wanted, others] = [[], []];
    await times(4, async () => {
      while (wanted.length < count) {
        const answer = await this.send(opening());
        if (answer.failure) throw new Error(`an initialize failed: ${answer.failure}`);
        (!server || answer.server === server.address ? wanted : others).push(answer);
      }
    });
    return Object.assign(wanted.slice(0, count), { others });
  }
}

/** For each request a client that sends it again as soon as it is answered, until `end`. */
export async function closedLoop(proxy, requests, end) {
  const answers = [];
  await times(requests.length, async (i) => {
    const client = new Client(proxy);
    while (now() < end) answers.push(await client.send(requests[i]));
  });
  return answers;
}

/** Sends `rate` requests a second until `end`, whether or not they are answered. */
export async function openLoop(client, next, rate, end) {
  const answers = [];
  for (const start = now(); now() < end; await sleep(2)) {
    while (answers.length < ((now() - start) * rate) / 1000) answers.push(client.send(next()));
  }
  return Promise.all(answers);
}
