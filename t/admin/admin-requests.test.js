// What mcp_admin refuses, and the forms of a request that it accepts.
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { adminEdges, api, as, assertError, OWNER, send, serverStatus } from '../lib/admin.js';
import { assert, eventually, initialize, request, test, times } from '../lib/harness.js';

async function start(lab, options) {
  const backend = await lab.scripted();
  const [edge] = await adminEdges(lab, 1, { servers: [backend], workers: 1, ...options });
  const drain = (options, body = { server: backend.address }) => send(edge, 'drain', body, options);
  const mark = async () => (await serverStatus(edge, backend)).drain;
  return { backend, edge, drain, mark };
}

test('without "write", and without POST, nothing changes', async (lab) => {
  const { backend, edge, mark } = await start(lab);
  const session = await initialize(edge);
  const body = { id: session.id, owner: 'ann', server: backend.address };

  for (const action of ['end', 'end_owner', 'drain', 'undrain']) {
    assertError(await send(edge, action, body, { at: '/view/' }), 403, 'read_only');
    const answer = await send(edge, `${action}&server=${backend.address}`);
    assertError(answer, 405, 'method_not_allowed');
    assert.equal(answer.headers.allow, 'POST');
  }
  assert.equal((await api(edge, 'status', undefined, { at: '/view/' })).write, false);
  assert.equal((await api(edge, 'lookup', body, { at: '/view/' })).state, 'live');
  assert.equal(await mark(), 'serving');
});

test('ids and owners are not taken from a URL', async (lab) => {
  const { edge } = await start(lab);

  assertError(await send(edge, 'lookup&id=abc'), 405, 'method_not_allowed');
  assertError(await send(edge, 'lookup&id=abc', {}), 400, 'bad_request');
  assertError(await send(edge, 'sessions&owner=ann'), 400, 'bad_request');
});

test('a write from another site is refused', async (lab) => {
  const { edge, drain, mark } = await start(lab, { server: 'server_name admin.test;' });
  const own = `http://127.0.0.1:${edge.port}`;

  const foreign = [
    { origin: 'https://other.test' },
    { origin: 'null' },
    { origin: 'http://127.0.0.1' },
    { origin: `${own}.other.test` },
    { origin: own, 'sec-fetch-site': 'cross-site' },
    { 'sec-fetch-site': 'same-site' },
    { origin: 'http://rebound.test', host: 'rebound.test' },
  ];
  for (const headers of foreign) assertError(await drain({ headers }), 403, 'cross_site');

  const forms = ['text/plain', 'text/plain; application/json', 'multipart/form-data', undefined];
  for (const type of forms) {
    assertError(await drain({ headers: { 'content-type': type } }), 415, 'not_json');
  }

  const headers = { origin: 'https://other.test', 'access-control-request-method': 'POST' };
  const preflight = await request(edge, { path: '/admin?api=drain', method: 'OPTIONS', headers });
  assert.equal(preflight.status, 405);
  assert.doesNotMatch(Object.keys(preflight.headers).join(), /access-control/);
  assert.equal(await mark(), 'serving');

  const accepted = [
    { origin: own, 'sec-fetch-site': 'same-origin' },
    { origin: 'http://localhost:8081', host: 'localhost:8081' },
    { origin: 'http://[::1]:8081', host: '[::1]:8081' },
    { origin: 'http://admin.test', host: 'Admin.test' },
    { origin: 'https://behind-a-proxy.test', 'sec-fetch-site': 'same-origin' },
  ];
  for (const headers of accepted) assert.equal((await drain({ headers })).status, 200);
  assert.equal(await mark(), 'draining');
});

test('a body is read however it is spelt, sent or buffered', async (lab) => {
  const server = 'location /filed { client_body_in_file_only clean; mcp_admin write; }';
  const { backend, drain } = await start(lab, { server });
  const address = backend.address.replace(':', '\\u003a');
  const spaced = `\ufeff{\r\n  "move" : false,\r\n  "upstream": null,\r\n  "server": "${address}"\r\n}\r\n`;

  const ways = [
    { headers: { 'content-type': 'Application/JSON; charset=UTF-8' } },
    { headers: { 'transfer-encoding': 'chunked' } },
    { http2: true },
    { at: '/filed' },
  ];
  for (const way of ways) {
    const { json } = await drain(way, spaced);
    assert.deepEqual(json, { server: backend.address, drain: 'draining' });
  }

  const padded = (size) => JSON.stringify({ server: backend.address }).padEnd(size);
  assert.equal((await drain({}, padded(16384))).status, 200);
  assertError(await drain({}, padded(16385)), 400, 'bad_request');
  assertError(await drain({}, padded(900_000)), 400, 'bad_request');
});

test('a wrong request gets a message that names the cause', async (lab) => {
  const { backend, edge, mark } = await start(lab);
  const server = backend.address;

  const cases = [
    ['nothing', undefined, 404, /api=status/],
    ['drain', '', 400, /JSON object/],
    ['drain', '[]', 400, /JSON object/],
    ['drain', `{"server":"${server}"`, 400, /JSON object/],
    ['drain', `{"server":"a","server":"${server}"}`, 400, /repeated key/],
    ['drain', {}, 404, /"server"/],
    ['drain', { server: '(parked)' }, 404, /"server"/],
    ['drain', { server, move: 1 }, 400, /"move"/],
    ['drain', { server, move: true }, 409, /mcp_recover/],
    ['end', { key: 'abc' }, 400, /32 hex digits/],
    ['end', { key: 'g'.repeat(32) }, 400, /32 hex digits/],
    ['end', { key: '1'.repeat(32), id: 'abc' }, 400, /one of/],
    ['end_owner', { owner: '' }, 400, /"owner"/],
    ['sessions&limit=0', undefined, 400, /"limit"/],
    ['sessions', { limit: 1001 }, 400, /"limit"/],
    ['sessions', { cursor: -1 }, 400, /"cursor"/],
  ];
  for (const [action, body, status, message] of cases) {
    const answer = await send(edge, action, body);
    assert.equal(answer.status, status, `${action} ${answer.text}`);
    assert.match(answer.json.message, message);
  }
  assert.equal(await mark(), 'serving');
  assert.deepEqual(await api(edge, `sessions&cursor=${2n ** 63n - 1n}`), {
    sessions: [],
    next: null,
  });
});

/** Sends every action that asks Redis, while Redis is frozen. */
async function stall(lab, options) {
  const redis = await lab.redis();
  const started = await start(lab, { redis: `${redis.url} timeout=30s`, ...options });
  const { backend, edge } = started;
  const { id } = await initialize(edge);
  const body = JSON.stringify({ id, owner: 'ann', server: backend.address });
  const actions = ['sessions', 'lookup', 'end', 'end_owner', 'drain'];

  const post = async (action) => {
    const socket = net.connect(edge.port, '127.0.0.1').on('error', () => socket.destroy());
    lab.closeFirst(() => socket.destroy());
    const head = `Content-Type: application/json\r\nContent-Length: ${body.length}`;
    const text = `POST /admin?api=${action} HTTP/1.0\r\n${head}\r\n\r\n${body}`;
    await new Promise((resolve) => socket.write(text, resolve));
    return socket;
  };

  redis.freeze();
  const sockets = await times(actions.length, (i) => post(actions[i]), 1);
  await edge.waitForLog('mcp admin marks server');

  const finished = () =>
    eventually(() => edge.accessLog({ server_protocol: 'HTTP/1.0' }).length, actions.length);
  return { ...started, redis, id, sockets, finished };
}

test('a write goes on when its client has left', async (lab) => {
  const { edge, redis, id, sockets, finished, mark } = await stall(lab);

  sockets.forEach((socket) => socket.resetAndDestroy());
  redis.thaw();

  await finished();
  assert.equal((await api(edge, 'lookup', { id })).state, 'ended');
  assert.equal(await mark(), 'draining');
});

test('a worker may cut requests off while Redis is being asked', async (lab) => {
  const main = 'worker_shutdown_timeout 100ms;';
  const { edge, redis, id, finished } = await stall(lab, { main });

  await edge.reload();
  await finished();
  redis.thaw();

  await eventually(() => edge.allWorkers().length, 1);
  assert.equal((await api(edge, 'lookup', { id })).state, 'live');
});

test('an exiting worker finishes a request of many steps', async (lab) => {
  const { edge } = await start(lab, { location: OWNER });
  await times(5, () => initialize(edge, as('ann')));
  const body = JSON.stringify({ owner: 'ann' });
  const socket = net.connect(edge.port, '127.0.0.1');
  const response = text(socket);
  socket.write(
    'POST /admin?api=end_owner HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n' +
      `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n`,
  );
  await eventually(() => socket.bytesRead > 0, true);

  await edge.reload();
  socket.write(body);
  assert.match(await response, /200 OK.*"ended":5/s);
});
