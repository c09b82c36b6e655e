// A server that answers no probe while it runs a call is busy, not dead.
import { rpc } from '../lib/client.js';
import { assert, initialize, test, waitFor } from '../lib/harness.js';
import { assertNotice, unusedSession } from '../lib/notice.js';
import { observed, onBothStores, untilStatus } from '../lib/outages.js';
import { reloadAll } from '../lib/recovery.js';

const upstream = 'mcp_recover notify;';
const location = 'mcp_health_check interval=200ms timeout=2s fails=2;';

/** Sessions that were opened while `home` was the only server. */
async function crowd(start, home, options = {}) {
  const spare = await home.lab.scripted();
  const edges = await start({ servers: [home], upstream, ...options, workers: 1 });
  const [hog, user, unused] = [
    await initialize(edges),
    await initialize(edges),
    await unusedSession(edges),
  ];
  const first = await user.whoami();
  await user.whoami();
  await reloadAll(edges, { servers: [home, spare], location, workers: 2 });
  return { edges, spare, hog, user, unused, first };
}

for (const queue of ['', 'mcp_queue 100;']) {
  const name = `a session waits for a server that a tool blocks, ${queue ? 'with' : 'without'} a queue`;

  onBothStores(name, async (lab, start) => {
    const home = await lab.python();
    const options = { upstream: `${upstream} ${queue}` };
    const { edges, spare, hog, user, unused, first } = await crowd(start, home, options);
    const via = edges.at(-1);
    const stream = await user.listen({ via });

    const blocking = hog.call('hog', {}, { via: edges[0] });
    await waitFor(() => home.ledger.calls({ tool: 'hog' }).length, 'the call');
    await untilStatus(edges, home, { health: 'unhealthy', calls: 1 });

    const waiting = user.call('whoami', {}, { via });
    assert.equal((await unused.whoami({ via })).server, spare.name);
    assert.equal((await (await initialize(via)).whoami()).server, spare.name);

    home.release();
    assert.equal((await blocking).value.server, home.name);
    assert.deepEqual((await waiting).value, first);
    assert.equal((await hog.whoami()).server, home.name);
    assert.equal(stream.state, 'open');
  });
}

const start = (lab) => (options) => lab.edges(1, observed(options));
const hang = (server) => (server.handler = () => {});

for (const [event, end] of Object.entries({
  'the call has failed': (home) => home.requests.findLast((x) => x.rpc === 'tools/call').drop(),
  'the server refuses connections': (home) => home.server.close(),
})) {
  test(`it moves, and is told, once ${event}`, async (lab) => {
    const home = await lab.scripted();
    const { edges, spare, hog, user } = await crowd(start(lab), home);
    hang(home);
    const blocking = hog.call('hog').catch(() => {});
    await untilStatus(edges, home, { health: 'unhealthy', calls: 1 });

    const waiting = user.call('wipe');
    await initialize(edges);
    assert.equal(spare.requests.filter((x) => x.rpc === 'initialize').length, 1);
    end(home);
    assertNotice(await waiting);
    assert.equal((await user.whoami()).server, spare.name);
    await home.kill();
    await blocking;
  });
}

test('it moves once the call has timed out', async (lab) => {
  const home = await lab.scripted();
  const { edges, hog, user } = await crowd(start(lab), home);
  await reloadAll(edges, { location: `${location} proxy_read_timeout 7s;` });
  hang(home);
  const blocking = hog.call('hog');
  await untilStatus(edges, home, { health: 'unhealthy' });

  const answer = await user.post(rpc('ping'));
  assert.equal((await blocking).reason, 'server_timeout');
  await answer.logged();
  assert.deepEqual(
    edges[0].accessLog().flatMap(({ mcp_outcome }) => /timeout|recovered/.exec(mcp_outcome) ?? []),
    ['timeout', 'recovered'],
  );
});

test('a server that answers probes with an error is left, whatever it runs', async (lab) => {
  const home = await lab.scripted();
  const { edges, hog, user } = await crowd(start(lab), home);
  home.handler = (x) => x.rpc === 'ping' && x.reply(503);
  const blocking = hog.call('hog');
  await untilStatus(edges, home, { health: 'unhealthy', calls: 1 });
  assertNotice(await user.call('wipe'));
  await home.kill();
  await blocking;
});
