// An upstream of hundreds of servers: the tries of a request, and the probes.
import http from 'node:http';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  freePort,
  initialize,
  initializeRequest,
  range,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { observed, untilQueued } from '../lib/outages.js';
import { listen } from '../lib/util.js';

const MAX_TRIES = 16;
const call = () => sessionless('tools/call', { name: 'whoami' });
const opening = () => ({ body: initializeRequest() });
const refusals = (edge) => edge.errorLog('connect() failed').length;
const hostOf = (i) => `127.78.${Math.floor(i / 250)}.${1 + (i % 250)}`;

/** Loopback addresses at a port that is this process's, and at which nothing listens. */
async function refusing(count, parameters = '') {
  const port = await freePort();
  return range(count).map((i) => `${hostOf(i)}:${port} ${parameters}`);
}

/** Servers that note each request in `seen`. */
async function listening(lab, count, handler) {
  const port = await freePort();
  const seen = [];
  const servers = await times(count, async (i) => {
    const server = http.createServer((req, res) => {
      seen.push({ i, req, res });
      handler(req.resume(), res);
    });
    await listen(server, { port, host: hostOf(i) });
    lab.closeFirst(() => (server.close(), server.closeAllConnections()));
    return `${hostOf(i)}:${port}`;
  });
  return { servers, seen };
}

for (const [name, message] of Object.entries({ initialize: opening, 'sessionless call': call })) {
  test(`each ${name} tries only a few of 1,000 servers that refuse`, async (lab) => {
    const edge = await lab.edge({ servers: await refusing(1000) });
    const tried = new Set();

    for (let i = 0; i < 5; i++) {
      const entry = await (await request(edge, message())).logged();
      assert.match(entry.mcp_outcome, /^(servers_down|server_unreachable)$/);
      const addresses = entry.upstream_addr.split(', ');
      assert.equal(addresses.length, MAX_TRIES);
      addresses.forEach((address) => tried.add(address));
    }
    assert.ok(tried.size > 4 * MAX_TRIES);
  });

  test(`each ${name} finds the one live server among those known to refuse`, async (lab) => {
    const live = await lab.scripted();
    const edge = await lab.edge({ servers: [...(await refusing(200, 'max_fails=0')), live] });
    await waitFor(async () => (await request(edge, message())).message.result);

    const before = refusals(edge);
    for (let i = 0; i < 10; i++) assert.ok((await request(edge, message())).message.result);
    assert.ok(refusals(edge) - before <= 10 * 4);
  });
}

test('twelve dead servers fail no request that the thirteenth can take', async (lab) => {
  const live = await lab.scripted();
  const edge = await lab.edge({ servers: [...(await refusing(12)), `${live.address} backup`] });
  assert.equal((await (await initialize(edge)).whoami()).server, live.name);
});

test('a call that is recovered tries a few servers, waits, and finds the one that returns', async (lab) => {
  const home = await lab.scripted();
  const upstream = 'mcp_recover on; mcp_queue 10 timeout=60s;';
  const edge = await lab.edge(observed({ servers: [home], upstream }));
  const session = await initialize(edge);
  await edge.reload({ servers: [...(await refusing(300)), home] });
  await home.kill();

  const answer = session.whoami();
  await untilQueued(edge, 1);
  await home.start();
  assert.equal((await answer).server, home.name);
});

test('a request that is not MCP has as many tries as nginx gives it', async (lab) => {
  const live = await lab.scripted((exchange) => exchange.reply(200, 'here'));
  const edge = await lab.edge({ servers: [...(await refusing(40)), `${live.address} backup`] });
  assert.equal((await request(edge, { method: 'GET', headers: { accept: '*/*' } })).text, 'here');
});

for (const balancer of ['', 'least_conn;', 'hash $request_id;', 'random;']) {
  test(`with most servers unhealthy, "${balancer}" still spreads the calls`, async (lab) => {
    const well = await times(2, () => lab.scripted());
    const servers = [...(await refusing(70, 'max_fails=0')), ...well];
    const location = 'mcp_health_check interval=200ms timeout=60s fails=1;';
    const edge = await lab.edge({ servers, balancer, location });
    await edge.waitForLog('is unhealthy', 70);

    const answers = await times(40, () => request(edge, call()), 1);
    assert.equal(new Set(answers.map(({ value }) => value.server)).size, 2);
  });
}

test('the first probes are spread over their interval, among all workers', async (lab) => {
  const { servers, seen } = await listening(lab, 200, (req, res) => res.end());
  const location = 'mcp_health_check interval=2s timeout=60s; proxy_set_header X-Sent $msec;';
  await lab.edge({ servers, location, workers: 3, keepalive: 0 });
  const first = (i) => seen.find((probe) => probe.i === i);
  await waitFor(() => range(200).every(first), 'a probe of each server', 60_000);

  // By nginx's clock, which load can only stretch.
  const sent = range(200).map((i) => Number(first(i).req.headers['x-sent']));
  assert.ok(Math.max(...sent) - Math.min(...sent) > 1);
});

test('probes that hang leave the connections to clients, and each server has its turn', async (lab) => {
  let hanging = true;
  const { servers, seen } = await listening(lab, 300, (req, res) => hanging || res.end());
  const edge = await lab.edge({
    servers,
    connections: 256,
    server: 'location /hello { return 200; }',
    location: 'mcp_health_check interval=100ms timeout=60s;',
  });

  await waitFor(() => seen.length >= 256 / 16);
  const answers = await times(100, () => request(edge, { method: 'GET', path: '/hello' }));
  assert.deepEqual([...new Set(answers.map(({ status }) => status))], [200]);
  assert.equal(seen.length, 256 / 16);

  hanging = false;
  seen.forEach(({ res }) => res.end());
  await waitFor(() => new Set(seen.map(({ i }) => i)).size === 300, 'each probed', 60_000);
});
