import {
  assert,
  assertCleanRun,
  assertNotFound,
  initialize,
  initializeRequest,
  request,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { allDeletes, assertDeletedOnce, reaperRounds } from '../lib/idle.js';
import { bothStores } from '../lib/stores.js';

const http = 'mcp_idle_timeout 1s;';
const workers = shared((lab) => Promise.all([lab.typescript(), lab.python()]));

const opened = (servers) => servers.flatMap(({ ledger }) => ledger.opened());
const allClosed = (servers) => servers.every(({ ledger }) => ledger.live().length === 0);

const stores = bothStores((options) => ({ workers: 2, ...options }));

for (const [name, startEdges] of Object.entries(stores)) {
  test(`${name}: 25 abandoned sessions get one DELETE each, never early`, async (lab) => {
    const servers = await workers();
    const edges = await startEdges(lab, { servers, http: 'mcp_idle_timeout 5s;' });
    const answers = await times(15, (i) =>
      request(edges[i % edges.length], { body: initializeRequest() }),
    );
    assertCleanRun(await lab.load(edges, { sessions: 10, terminate: false }).finish(), 10);
    const ids = opened(servers);
    assert.equal(ids.length, 25);

    await waitFor(() => allClosed(servers));
    await reaperRounds(edges, servers);
    assertDeletedOnce(servers, ids);

    for (const { ledger } of servers) {
      for (const { session, time } of ledger.deletes()) {
        const [began] = ledger.events('open', { session });
        const last = ledger.requests({ session, method: 'POST' }).at(-1) ?? began;
        // nginx's clock stands still during a turn of its event loop.
        assert.ok(time - last.time >= 4900, `deleted ${time - last.time} ms after its last use`);
      }
    }
    for (const via of edges) {
      const headers = { 'mcp-session-id': answers[0].sessionId };
      await assertNotFound(await request(via, { headers }), 'session_idle');
    }
  });

  test(`${name}: a session in use gets no DELETE until it falls idle`, async (lab) => {
    const servers = await workers();
    const edges = await startEdges(lab, { servers, http: 'mcp_idle_timeout 2s;' });
    const via = edges.at(-1);
    const [blocked, listening, chatty, deleted] = await times(4, () => initialize(edges[0]));
    const ids = opened(servers);
    const tag = `long-${edges.length}`;
    const call = blocked.call('block', { tag }, { via });
    const stream = await listening.listen({ via });
    const { session: deletedId } = await deleted.whoami();
    await deleted.delete({ via });

    let done = false;
    const rounds = reaperRounds(edges[0], servers).finally(() => (done = true));
    const chat = async () => {
      for (; !done; await sleep(200)) await chatty.whoami({ via });
    };
    await Promise.all([rounds, chat()]);
    const hit = allDeletes(servers).filter(({ session }) => ids.includes(session));
    assert.deepEqual(
      hit.map(({ session }) => session),
      [deletedId],
    );

    servers.forEach((server) => server.release(tag));
    assert.ok(ids.includes((await call).value.session));
    stream.close();
    await waitFor(() => allClosed(servers));
    assertDeletedOnce(servers, ids);
  });
}

test('"off" in an upstream overrides the timeout of the http block', async (lab) => {
  const servers = await workers();
  const off = await lab.edge({ servers, http, upstream: 'mcp_idle_timeout off;' });
  const session = await initialize(off);
  const home = await session.whoami();
  await reaperRounds(await lab.edge({ servers, http }), servers);
  assert.deepEqual(await session.whoami(), home);
});
