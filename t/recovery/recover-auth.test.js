// Bob has Alice's session id and a valid token of his own, on the Python SDK's own auth.
import { assert, assertNotFound, shared, waitFor } from '../lib/harness.js';
import { logged, marking, onBothStores, placed, reloadAll } from '../lib/recovery.js';
import { rotated } from '../lib/stored.js';

const users = { 'alice-1': 'alice', 'alice-2': 'alice', 'bob-1': 'bob' };
const pair = shared((lab) => Promise.all([lab.python({ users }), lab.python({ users })]));

const OWNER = {
  http: 'map $http_authorization $user { "~^Bearer (\\w+)-" $1; }',
  location: 'mcp_owner $user;',
};

const modes = [
  ['with mcp_owner', OWNER, 'id_forged_or_foreign'],
  ['without mcp_owner', {}, 'credentials_differ'],
];

async function assertShutOut(edges, session, outcome) {
  for (const via of edges) {
    const bob = session.with({ token: 'bob-1', via });
    await assertNotFound(await bob.call('whoami', { tag: 'bob' }), outcome);
    await assertNotFound(await (await bob.listen()).done, outcome);
    await assertNotFound(await bob.delete(), outcome);
  }
}

function assertBobGotNothing(servers, sessions) {
  assert.deepEqual(
    servers.flatMap(({ ledger }) => ledger.calls({ tag: 'bob' })),
    [],
  );
  assert.equal(servers.flatMap(({ ledger }) => ledger.opened()).length, sessions);
}

for (const [mode, options, outcome] of modes) {
  onBothStores(`${mode}, another user cannot take or end a session`, async (_, start) => {
    const servers = await pair();
    const edges = await start({ servers, ...options });
    const { session, backendId, home, others } = await placed(edges, servers, { token: 'alice-1' });
    const stream = await session.listen();

    await assertShutOut(edges, session, outcome);
    assert.equal((await session.call('notify')).value.session, backendId);
    await stream.waitForMessage('notifications/message');
    assertBobGotNothing(servers, 1);
    stream.close();

    await reloadAll(edges, { servers: marking(servers, home, 'down') });
    await assertShutOut(edges, session, outcome);
    assert.equal((await session.whoami()).server, others[0].name);
    assertBobGotNothing(servers, 2);
  });

  onBothStores(`${mode}, another user cannot wake or end a dormant one`, async (_, start) => {
    const servers = await pair();
    const edges = await start({
      servers,
      ...options,
      server: 'mcp_remember_headers Authorization;',
      upstream: 'mcp_idle_timeout 1s;',
    });
    const { session, backendId, home } = await placed(edges, servers, { token: 'alice-1' });
    await waitFor(() => home.ledger.events('close', { session: backendId })[0]);

    await assertShutOut(edges, session, outcome);
    assert.notEqual((await session.whoami()).session, backendId);
    assertBobGotNothing(servers, 2);
  });
}

onBothStores('a token that rotates during a move needs mcp_owner', async (lab, start) => {
  const servers = await pair();
  const edges = await start({ servers });
  const { session, home, others } = await placed(edges, servers, { token: 'alice-1' });
  await rotated(lab, () => session.whoami({ token: 'alice-2' }));

  await reloadAll(edges, { servers: marking(servers, home, 'down') });
  await assertNotFound(await session.call(), 'credentials_differ');
  await logged(edges, 'where tokens rotate, set "mcp_owner"');
  assert.equal((await session.whoami({ token: 'alice-2' })).server, others[0].name);
});
