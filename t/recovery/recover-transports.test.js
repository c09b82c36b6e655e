// Recovery through each kind of location, and behind a stdio bridge.
import { createHash } from 'node:crypto';
import { BridgeBackend } from '../lib/bridge.js';
import {
  assert,
  assertOutcome,
  connect,
  initialize,
  proxyPass,
  shared,
  times,
  waitFor,
} from '../lib/harness.js';
import { changedLists, loseSessions, onBothStores, onOneStore, placed } from '../lib/recovery.js';

const TEXT = Buffer.alloc(4 * 1024 * 1024, 'abcdefghijk').toString();
const LARGE = 'client_max_body_size 8m;';

const digest = (text) => createHash('sha256').update(text).digest('hex');

async function assertRecoversLargeCall(session, options) {
  const answer = await session.call('echo', { text: TEXT }, options);
  await assertOutcome(answer, 'recovered');
  assert.equal(digest(answer.value.text), digest(TEXT));
  return answer.value;
}

const typescript = shared((lab) => lab.typescript());

onBothStores('a 4 MiB call is recovered, however its body comes', async (_, start) => {
  const server = await typescript();
  const location = `${LARGE} proxy_request_buffering off;`;
  const session = await initialize(await start({ servers: [server], location }));
  const ways = [{}, { http2: true }, { headers: { 'transfer-encoding': 'chunked' } }];

  for (const way of ways) {
    await server.control('forget');
    await assertRecoversLargeCall(session, way);
  }
  assert.equal(server.ledger.calls({ tool: 'echo' }).length, ways.length);
});

onOneStore('a 4 MiB call is recovered over FastCGI', async (lab, start) => {
  const servers = await Promise.all([lab.php(), lab.php({ unix: true })]);
  const edges = await start({ servers, location: LARGE, pass: servers[0].pass });
  const { session, home, others } = await placed(edges, servers);

  await home.kill();
  assert.equal((await assertRecoversLargeCall(session)).server, others[0].name);
  await others[0].restart();
  await assertRecoversLargeCall(session);
});

onOneStore('a 4 MiB call is recovered over verified upstream TLS', async (lab, start) => {
  const tls = lab.certificate();
  const servers = await times(2, () => lab.typescript({ tls }));
  const edges = await start({
    servers,
    location: `${LARGE} proxy_ssl_verify on; proxy_ssl_name localhost;
      proxy_ssl_trusted_certificate ${tls.ca};`,
    pass: proxyPass('https://workers'),
  });
  const { session, home, others } = await placed(edges, servers);

  await home.kill();
  assert.equal((await assertRecoversLargeCall(session)).server, others[0].name);
  await others[0].control('forget');
  await assertRecoversLargeCall(session);
});

for (const page of ['/oops', '=200 @oops']) {
  onOneStore(`"error_page ${page}" does not get in the way`, async (lab, start) => {
    const servers = await times(2, () => lab.scripted());
    const edges = await start({
      servers,
      server: `error_page 400 404 502 503 504 ${page}; proxy_intercept_errors on;
        location /oops { return 200 oops; } location @oops { return 200 oops; }`,
    });
    const { session, backendId, home, others } = await placed(edges, servers);

    await home.kill();
    const moved = await session.whoami();
    assert.equal(moved.server, others[0].name);
    loseSessions(others[0]);
    assert.ok(![backendId, moved.session].includes((await session.whoami()).session));
  });
}

onOneStore('behind a stdio bridge, every call after a respawn works', async (lab, start) => {
  const bridge = await lab.start(BridgeBackend, 'bridge');
  const peer = await connect(await start({ servers: [bridge] }));
  let { pid } = await peer.call();

  const killChild = async () => {
    process.kill(pid, 'SIGKILL');
    await waitFor(() => bridge.ledger.opened().at(-1) !== pid, 'the stream to respawn the server');
  };

  for (const respawn of [killChild, () => bridge.restart()]) {
    peer.notifications.length = 0;
    await respawn();
    const pids = new Set(await times(10, async () => (await peer.call()).pid, 1));
    assert.equal(pids.size, 1);
    assert.ok(!pids.has(pid));
    [pid] = pids;

    await waitFor(() => peer.notifications.length);
    assert.deepEqual(changedLists(peer.notifications), ['notifications/tools/list_changed']);
    assert.equal((await peer.client.listTools()).tools[0].name, 'whoami');
  }
  assert.equal(bridge.ledger.opened().length, 3);
});
