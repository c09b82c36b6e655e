// mcp_key, where it places sessions.
import { api, stores } from '../lib/admin.js';
import { legacySession, nodeServer, sessionless } from '../lib/generations.js';
import {
  assert,
  initialize,
  needsNginx,
  request,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { untilStatus } from '../lib/outages.js';
import { MEMORY, testOn } from '../lib/stores.js';

const location = 'mcp_key $http_x_user;';
const upstream = 'mcp_recover on;';
const onBothStores = testOn(stores);

const of = (user) => ({ headers: { 'x-user': user } });
const scripted = (lab, count) => times(count, () => lab.scripted());
const open = (edges, user, count = 4) =>
  times(count, (i) => initialize(edges[i % edges.length], of(user)));
const named = (servers, name) => servers.find((server) => server.name === name);

/** The one server that has all of these sessions. */
async function homeOf(sessions) {
  const names = await times(sessions.length, async (i) => (await sessions[i].whoami()).server);
  assert.equal(new Set(names).size, 1, names.join());
  return names[0];
}

onBothStores("a key's sessions and sessionless calls share a server", async (lab, start) => {
  const edges = await start({ servers: await scripted(lab, 3), location });
  const homes = await times(6, async (i) => homeOf(await open(edges, `user ${i}`)), 1);
  assert.ok(new Set(homes).size > 1);

  const call = sessionless('tools/call', { name: 'whoami', arguments: {} }, of('user 0'));
  assert.equal((await request(edges[0], call)).value.server, homes[0]);
});

onBothStores('they are recovered together, however they lose it', async (lab, start) => {
  const servers = await scripted(lab, 4);
  const edges = await start({ servers, location, upstream, keepalive: 0 });
  const sessions = await open(edges, 'ann', 20);
  const first = named(servers, await homeOf(sessions));

  await api(edges[0], 'drain', { server: first.address, move: true });
  await untilStatus(edges, first, { drain: 'moving', sessions: 0 });
  const second = named(servers, await homeOf(sessions));
  assert.notEqual(second, first);

  await second.kill();
  const third = await homeOf(sessions);
  assert.equal(await homeOf(await open(edges, 'ann')), third);
});

onBothStores('an initialize takes its key off a dead or drained server', async (lab, start) => {
  const servers = await scripted(lab, 4);
  const edges = await start({ servers, location, keepalive: 0 });
  await named(servers, await homeOf(await open(edges, 'ann'))).kill();

  const kept = await open(edges, 'ann');
  const second = named(servers, await homeOf(kept));
  await api(edges[0], 'drain', { server: second.address });
  await untilStatus(edges, second, { drain: 'draining' });

  assert.notEqual(await homeOf(await open(edges, 'ann')), second.name);
  assert.equal(await homeOf(kept), second.name);
});

test('so it does if another edge has just put the key back there', async (lab) => {
  const [servers, redis] = [await scripted(lab, 4), await lab.redis()];
  const options = { servers, location, keepalive: 0, workers: 1, redis: redis.patient };
  const edges = await lab.edges(1, options);
  const dead = named(servers, await homeOf(await open(edges, 'ann', 1)));
  await dead.kill();

  // A record has its state at byte 1, which is 4 for a key, and its revision at bytes 9 to 12.
  const keys = await redis.keys('*:s:*');
  const key = keys[(await redis.command('MGET', ...keys)).findIndex((text) => text[1] === '\x04')];
  assert.ok(key);
  await redis.command('SETRANGE', key, 12, '\x01');

  await homeOf([...(await open(edges, 'ann', 1)), ...(await open(edges, 'ann', 1))]);
});

test("a session goes elsewhere while its key's server is full", async (lab) => {
  const options = { location, upstream: 'mcp_max_sessions per_server=2;' };
  const edges = await stores[MEMORY](lab, { servers: await scripted(lab, 2), ...options });
  const sessions = await open(edges, 'ann', 2);
  const home = await homeOf(sessions);
  assert.notEqual(await homeOf(await open(edges, 'ann', 1)), home);

  await sessions[0].delete().then((answer) => answer.logged());
  assert.equal(await homeOf(await open(edges, 'ann', 1)), home);
});

test("a session's calls keep its key", async (lab) => {
  const servers = await scripted(lab, 2);
  const options = { servers, location, upstream: `${upstream} mcp_idle_timeout 3s;`, workers: 1 };
  const edges = await stores[MEMORY](lab, options);
  const sessions = await open(edges, 'ann', 1);

  const until = Date.now() + 4000;
  await waitFor(async () => (await homeOf(sessions)) && sleep(100).then(() => Date.now() > until));
  await homeOf([...sessions, ...(await open(edges, 'ann', 1))]);
});

for (const affinity of ['stateless', 'shared']) {
  test(`it places the sessions of a ${affinity} upstream`, async (lab) => {
    const kind = affinity === 'shared' ? { daemon: true } : { stateless: true };
    const servers = await times(2, () => lab.typescript(kind));
    const edges = await stores[MEMORY](lab, { servers, location, affinity });
    await homeOf(await times(4, () => initialize(edges, of('ann')), 1));
  });
}

test('it places sessions of HTTP+SSE', async (lab) => {
  const servers = await times(2, () => nodeServer(lab, 'legacy'));
  const edges = await stores[MEMORY](lab, { servers, location: 'mcp_key all;', workers: 1 });
  await times(4, () => legacySession(edges), 1);
  const counts = async () => (await api(edges[0], 'status')).upstreams[0].servers;
  assert.deepEqual((await counts()).map(({ sessions }) => sessions).sort(), [0, 4]);
});

test('placing a key tells least_time of no response', needsNginx('1.31.0'), async (lab) => {
  const slowly = (exchange) => sleep(200).then(() => exchange.normal());
  const servers = [await lab.scripted(slowly), await lab.scripted()];
  const balancer = 'least_time header;';
  const [edge] = await stores[MEMORY](lab, { servers, location, balancer, workers: 1 });
  const place = async (user) => {
    const call = sessionless('tools/call', { name: 'whoami', arguments: {} }, of(user));
    return (await request(edge, call)).value.server;
  };

  // Both are measured as equally slow.
  servers[1].handler = slowly;
  await times(2, () => place(''), 1);

  // One at a time, or the connections in use would even them out.
  const names = await times(20, (i) => place(`key ${i}`), 1);
  const first = names.filter((name) => name === servers[0].name).length;
  assert.ok(Math.abs(first - 10) <= 5, `${first} of 20`);
});
