// Clients that leave in the middle of a request, in each way that nginx tells apart.
import { once } from 'node:events';
import http2 from 'node:http2';
import net from 'node:net';
import { PROTOCOL_VERSION, request } from './client.js';

const ignore = () => {};

function overHttp1(edge, method, headers, part) {
  const socket = net.connect(edge.port, '127.0.0.1').on('error', ignore);
  const lines = Object.entries({ host: 'localhost', ...headers }).map((pair) => pair.join(': '));
  let received = '';
  socket.on('data', (chunk) => (received += chunk));
  const head = `${method} /mcp HTTP/1.1\r\n${lines.join('\r\n')}\r\n\r\n`;
  return {
    sent: new Promise((resolve) => socket.write(head + part, resolve)),
    answered: () => received !== '',
    leave: () => once(socket.destroy(), 'close'),
  };
}

const overHttp2 = (leave) => (edge, method, headers, part) => {
  const connection = http2.connect(`http://127.0.0.1:${edge.http2Port}`).on('error', ignore);
  const stream = connection.request({ ':method': method, ':path': '/mcp', ...headers });
  const roundTrip = () => new Promise((resolve) => connection.ping(resolve));
  let answered = false;
  edge.lab.closeFirst(() => connection.destroy());
  stream.on('error', ignore).resume();
  stream.on('response', () => (answered = true));
  if (part) stream[part.length === headers['content-length'] ? 'end' : 'write'](part);
  return {
    sent: once(connection, 'remoteSettings').then(roundTrip),
    answered: () => answered,
    leave: () => leave(connection, stream, roundTrip),
  };
};

export const WAYS = {
  'HTTP/1.1': overHttp1,
  'HTTP/2, connection closed': overHttp2((connection) => {
    connection.destroy();
    return once(connection, 'close');
  }),
  'HTTP/2, stream reset': overHttp2((connection, stream, roundTrip) => {
    stream.destroy(new Error('leaving'));
    return roundTrip().then(roundTrip);
  }),
};

/** An edge with one worker has seen all that was sent to it before this resolves. */
const caughtUp = (edge) => request(edge, { path: '/metrics' });

/** Sends a POST of `body`, or the first `sendOnly` bytes of it, or else a GET. */
export async function begin(way, edge, { session, body, sendOnly, headers } = {}) {
  const text = body ? JSON.stringify(body) : '';
  const all = {
    accept: 'application/json, text/event-stream',
    ...(body && { 'content-type': 'application/json', 'content-length': text.length }),
    ...(session && { 'mcp-session-id': session.id, 'mcp-protocol-version': PROTOCOL_VERSION }),
    ...headers,
  };
  const client = way(edge, body ? 'POST' : 'GET', all, text.slice(0, sendOnly));
  await client.sent;
  await caughtUp(edge);
  return { answered: client.answered, leave: () => client.leave().then(() => caughtUp(edge)) };
}

/** Sends an HTTP/2 request with no body, and its reset in the same packet. */
export async function resetAtOnce(edge, method, headers) {
  const [HEADERS, RST_STREAM, SETTINGS, WHOLE, CANCEL] = [1, 3, 4, 5, 8];
  const frame = (type, flags, stream, bytes) =>
    Buffer.from([0, bytes.length >> 8, bytes.length, type, flags, 0, 0, 0, stream, ...bytes]);
  const text = (value) => {
    const length = value.length < 127 ? [value.length] : [127, value.length - 127];
    return [...length, ...Buffer.from(value)];
  };
  const all = { ':method': method, ':scheme': 'http', ':authority': 'a', ':path': '/mcp' };
  const fields = Object.entries({ ...all, ...headers });
  const block = fields.flatMap(([name, value]) => [0, ...text(name), ...text(value)]);
  const socket = net.connect(edge.http2Port, '127.0.0.1').on('error', ignore);

  edge.lab.closeFirst(() => socket.destroy());
  socket.write(
    Buffer.concat([
      Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'),
      frame(SETTINGS, 0, 0, []),
      frame(HEADERS, WHOLE, 1, block),
      frame(RST_STREAM, 0, 1, [0, 0, 0, CANCEL]),
    ]),
  );
  await once(socket, 'data');
}
