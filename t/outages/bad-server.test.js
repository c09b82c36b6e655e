// One server that hangs, or is gone, must not slow the others. No health check helps here.
import { upstreamStatus } from '../lib/admin.js';
import {
  assert,
  eventually,
  initialize,
  initializeRequest,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { observed, onBothStores, sessionsOn, untilStatus } from '../lib/outages.js';
import { loseSessions, received, reloadAll } from '../lib/recovery.js';

const hang = (server) => (server.handler = () => {});
const on = (sessions, { name }) => sessions.filter(({ server }) => server === name);

onBothStores("a hung server does not hold up the others' DELETEs", async (lab, start) => {
  const hung = await lab.scripted((exchange) => exchange.method === 'DELETE' || exchange.normal());
  const well = await lab.scripted();
  const edges = await start({
    servers: [hung, well],
    workers: 1,
    upstream: 'mcp_idle_timeout 1s;',
  });
  await times(200, (i) => request(edges[i % edges.length], { body: initializeRequest() }), 8);
  const opened = (server) => received(server, 'initialize').length;

  await eventually(() => well.deletes().length, opened(well));
  await untilStatus(edges, well, { reaps_pending: 0 });
  await untilStatus(edges, hung, { reaps_pending: opened(hung) });
  await eventually(() => hung.deletes().filter(({ closed }) => !closed).length, 16 * edges.length);
  await hung.kill();
});

test('dormant sessions wake although one server hangs', async (lab) => {
  const servers = await times(3, () => lab.scripted());
  const recover = 'mcp_recover on;';
  const edge = await lab.edge(observed({ servers, workers: 1, upstream: recover }));
  const sessions = await sessionsOn(edge, 150);
  await edge.reload({ upstream: `${recover} mcp_idle_timeout 1s;` });
  await eventually(() => servers.flatMap((server) => server.deletes()).length, 150);
  await edge.reload({ upstream: recover });

  hang(servers[0]);
  const before = servers[0].requests.length;
  const answers = await Promise.all(sessions.map((session) => session.whoami()));
  assert.deepEqual(on(answers, servers[0]), []);
  assert.ok(servers[0].requests.length - before <= 16);
});

test('an initialize that times out is tried on another server', async (lab) => {
  const servers = await times(2, () => lab.scripted());
  hang(servers[0]);
  const edge = await lab.edge({ servers, location: 'proxy_read_timeout 1s;' });

  for (const { server } of await sessionsOn(edge, 4)) assert.equal(server, servers[1].name);
  assert.ok(received(servers[0], 'initialize').length > 0);
});

for (const upstream of ['', 'mcp_recover on;']) {
  test(`an initialize that could be read as a call is not tried again (${upstream})`, async (lab) => {
    const servers = await times(2, () => lab.scripted(() => {}));
    const edge = await lab.edge({ servers, upstream, location: 'proxy_read_timeout 200ms;' });
    const start = '{"jsonrpc":"2.0","id":1,"method":"initialize"';
    const ambiguous = [
      { body: `${start},"method":"tools/call"}` },
      { body: `${start}}`, headers: { 'mcp-method': 'tools/call' } },
    ];

    for (const [i, options] of ambiguous.entries()) {
      assert.equal((await request(edge, options)).status, 504);
      assert.equal(servers.flatMap(({ requests }) => requests).length, i + 1);
    }
  });
}

async function listeners(lab, upstream, count) {
  const server = await lab.scripted();
  const edge = await lab.edge(observed({ servers: [server], workers: 1, upstream }));
  const caller = await initialize(edge, {
    params: { clientInfo: { name: 'caller', version: '1' } },
  });
  const sessions = await sessionsOn(edge, count);
  const streams = await times(count, (i) => sessions[i].listen(), 8);
  return { server, edge, caller, sessions, streams };
}

const gets = (server) =>
  server.requests.filter(({ method, closed }) => method === 'GET' && !closed);

test("a waiting call's replay goes before those of idle streams", async (lab) => {
  const { server, edge, caller } = await listeners(lab, 'mcp_recover on;', 60);
  const held = [];
  await waitFor(() => gets(server).length === 60);

  loseSessions(server, (e) => (e.rpc === 'initialize' ? held.push(e) : e.normal()));
  gets(server).forEach(({ res }) => res.end());
  const refused = () => server.requests.filter(({ res }) => res.statusCode === 404).length;
  await waitFor(() => held.length === 16 && refused() >= 60);

  const before = refused();
  const call = caller.whoami();
  await waitFor(() => refused() > before);
  await upstreamStatus(edge);
  held[0].open();
  assert.equal((await waitFor(() => held[16])).message.params.clientInfo.name, 'caller');
  held[16].open();
  await call;
  await server.kill();
});

test("a parked stream's session is not replayed until it is needed", async (lab) => {
  const upstream = 'mcp_recover on; mcp_max_streams per_server=2;';
  const { server, sessions, streams } = await listeners(lab, upstream, 30);
  const replays = () => received(server, 'initialize').length - 31;
  await waitFor(() => gets(server).length === 2);

  await server.kill();
  loseSessions(server);
  await server.start();
  await waitFor(() => replays() >= 2 && gets(server).length === 2);

  await sessions.at(-1).whoami();
  assert.ok(replays() <= 4, `${replays()} replays`);
  assert.ok(streams.every(({ state }) => state === 'open'));
});

onBothStores('DELETEs are given up for a server that no edge lists', async (lab, start) => {
  const servers = await times(2, () => lab.scripted());
  const [removed, kept] = servers;
  const upstream = 'mcp_recover on;';
  const edges = await start({ servers, upstream });
  const sessions = await sessionsOn(edges, 10);

  await removed.kill();
  for (const session of sessions) await session.whoami();
  await untilStatus(edges, removed, { reaps_pending: on(sessions, removed).length });

  await reloadAll(edges, { servers: [kept] });
  await eventually(async () => (await upstreamStatus(edges[0])).reaps_pending, 0);
});
