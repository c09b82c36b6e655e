// mcp_max_sessions with "evict".
import { as } from '../lib/admin.js';
import {
  assert,
  assertNotFound,
  assertTurnedAway,
  initializeRequest,
  notification,
  request,
  Session,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { onBothStores, oneEdge, received } from '../lib/recovery.js';
import { stored } from '../lib/stored.js';

const worker = shared((lab) => lab.typescript());

const cap = (limits, recover = 'off') => `mcp_max_sessions ${limits}; mcp_recover ${recover};`;

const knock = (edge, options) => request(edge, { body: initializeRequest(), ...options });

/** A session is busy until nginx has ended its request, which is after the client has the answer. */
async function whenOver(pending) {
  const answer = await pending;
  assert.ok(answer.status < 300, `${answer.status} ${answer.text}`);
  await answer.logged();
  return answer;
}

/** A new session that has made one call and is idle, and its id on its server. */
async function idle(edges, options) {
  const session = new Session(edges, options);
  session.id = (await whenOver(session.post(initializeRequest()))).sessionId;
  await whenOver(session.post(notification('notifications/initialized')));
  return { session, backendId: (await whenOver(session.call())).value.session };
}

/** Opens such sessions one after the other. Redis can rank only those that it has. */
function inTurn(lab, count, edges, options) {
  const next = async () => {
    const opened = await idle(edges, options);
    await stored(lab, opened.backendId);
    return opened;
  };
  return times(count, next, 1);
}

for (const [scope, abandoned] of [
  ['per_server', 25],
  ['per_client', 78],
]) {
  onBothStores(`${scope} evict: of ${abandoned} abandoned, 5 stay`, async (lab, start) => {
    const server = await worker();
    const [edge] = await start({ servers: [server], upstream: cap(`${scope}=5 evict`) });
    const [oldest] = await inTurn(lab, abandoned, edge);

    assert.equal(server.ledger.peak(), 5);
    assert.deepEqual(
      server.ledger.deletes().map(({ session }) => session),
      server.ledger.opened().slice(0, -5),
    );
    await assertNotFound(await oldest.session.call(), 'session_evicted');
  });

  onBothStores(`${scope} evict: a busy session is never the victim`, async (_, start) => {
    const server = await worker();
    const edges = await start({ servers: [server], upstream: cap(`${scope}=3 evict`) });
    const [caller, listener, idler] = await times(3, () => idle(edges[0]), 1);
    const far = { via: edges.at(-1) };
    const tag = caller.backendId;
    const running = caller.session.call('block', { tag }, far);
    const stream = await listener.session.listen(far);
    await waitFor(() => server.ledger.calls({ tag })[0]);
    await whenOver(idler.session.call());

    const newcomer = await idle(edges[0]);
    await newcomer.session.listen(far);
    const [status, outcome] =
      scope === 'per_server' ? [503, 'servers_full'] : [429, 'client_limit'];
    await assertTurnedAway(await knock(edges[0]), status, outcome);

    assert.deepEqual(
      server.ledger.deletes().map(({ session }) => session),
      [idler.backendId],
    );
    server.release(tag);
    assert.equal((await running).value.session, caller.backendId);
    assert.equal(stream.state, 'open');
  });
}

test('evict passes over a call that began just before the idle session was used', async (lab) => {
  const server = await worker();
  const [edge] = await lab.edges(1, {
    servers: [server],
    redis: (await lab.redis()).patient,
    upstream: cap('per_client=2 evict'),
  });
  const [caller, idler] = await times(2, () => idle(edge), 1);
  const tag = caller.backendId;
  const running = caller.session.call('block', { tag });
  await waitFor(() => server.ledger.calls({ tag })[0]);
  await whenOver(idler.session.call());

  await idle(edge);
  await assertNotFound(await idler.session.call(), 'session_evicted');
  server.release(tag);
  assert.equal((await running).value.session, caller.backendId);
});

onBothStores("evict takes the client's own longest-idle session", async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({
    servers: [server],
    upstream: cap('per_client=2 evict'),
    location: 'mcp_owner $http_x_user;',
  });
  await idle(edges, as('bob'));
  const [older, newer] = await inTurn(lab, 2, edges, as('alice'));
  await whenOver(older.session.call('whoami', {}, { via: edges.at(-1) }));

  await idle(edges[0], as('alice'));
  assert.deepEqual(
    server.deletes().map(({ session }) => session),
    [newer.backendId],
  );
});

test("evict finds the client's session behind thousands of other clients'", async (lab) => {
  const server = await lab.scripted();
  const [edge] = await oneEdge(lab, {
    servers: [server],
    upstream: cap('per_client=1 evict'),
    location: 'mcp_owner $http_x_user;',
  });
  await times(10_100, (i) => knock(edge, as(`user${i}`)), 32);
  const { backendId } = await idle(edge, as('alice'));

  assert.equal((await knock(edge, as('alice'))).status, 200);
  assert.deepEqual(
    server.deletes().map(({ session }) => session),
    [backendId],
  );
});

onBothStores("an initialize waits for the victim's DELETE", async (lab, start) => {
  const server = await lab.scripted(async (exchange) => {
    if (exchange.method === 'DELETE') await sleep(300);
    exchange.answered = Date.now();
    exchange.normal();
  });
  const [edge] = await start({ servers: [server], upstream: cap('per_server=1 evict') });
  await times(2, () => idle(edge), 1);
  assert.ok(server.deletes()[0].answered <= received(server, 'initialize')[1].time);
});

onBothStores('with recovery, evicted sessions take turns within the cap', async (lab, start) => {
  const server = await worker();
  const [edge] = await start({ servers: [server], upstream: cap('per_server=2 evict', 'on') });
  const sessions = await inTurn(lab, 4, edge);

  for (const { session } of sessions)
    assert.equal((await whenOver(session.call())).value.server, server.name);
  assert.equal(server.ledger.opened().length, 8);
  assert.equal(server.ledger.peak(), 2);
});
