// The README's configuration as it is printed, with the official clients and servers.
import { startReadme } from '../lib/examples.js';
import { nodeServer, pythonServer } from '../lib/generations.js';
import {
  assert,
  assertCleanRun,
  connect,
  eventually,
  request,
  shared,
  test,
  times,
} from '../lib/harness.js';

const USERS = { 'token-a': 'ann', 'token-b': 'bob' };

const workers = shared((lab) => Promise.all([lab.typescript(), lab.python()]));
const guarded = shared((lab) => times(2, () => lab.python({ users: USERS })));

for (const [name, end] of Object.entries({
  'a restart': (edge) => edge.stop(),
  'kill -9': (edge) => edge.kill(),
})) {
  test(`sessions outlive ${name} of nginx`, async (lab) => {
    const servers = await workers();
    const edge = await startReadme(lab, servers);
    const runs = ['typescript', 'python'].map((sdk) =>
      lab.load(edge, { sdk, sessions: 4, hold: 'idle' }),
    );
    await Promise.all(runs.map((run) => run.ready()));

    await end(edge);
    await edge.start();
    for (const run of runs) assertCleanRun(await run.finish(), 4);
    assert.equal(servers.flatMap(({ ledger }) => ledger.opened()).length, 8);
    await eventually(() => servers.flatMap(({ ledger }) => ledger.live()), []);
    assert.deepEqual(edge.errorLog(/\[(warn|crit)\]/), []);
  });
}

// The timeout is shortened only once the clients have left, so that a slow machine loses none.
for (const restart of [false, true]) {
  test(`25 abandoned sessions are deleted on servers that check tokens${restart ? ', across a restart' : ''}`, async (lab) => {
    const servers = await guarded();
    const edge = await startReadme(lab, servers);
    const live = () => servers.flatMap(({ ledger }) => ledger.live());

    await times(
      25,
      async (i) => {
        const client = await connect(edge, { token: Object.keys(USERS)[i % 2] });
        await client.call();
        await client.close();
      },
      5,
    );
    assert.equal(live().length, 25);

    const changes = { http: 'mcp_idle_timeout 1s;' };
    await (restart ? edge.restart(changes) : edge.reload(changes));
    await eventually(live, []);
    assert.equal(servers.flatMap(({ ledger }) => ledger.deletes()).length, 25);
  });
}

test('legacy SSE clients work, on the paths that the SDKs use', async (lab) => {
  const servers = await Promise.all([
    nodeServer(lab, 'legacy', { stream: '/sse', endpoint: '/messages' }),
    pythonServer(lab, 'sse', { paths: { sse_path: '/sse', message_path: '/messages/' } }),
  ]);
  const edge = await startReadme(lab, servers);

  for (const sdk of ['typescript', 'python']) {
    const plan = { sdk, path: '/sse', legacySse: true, terminate: false, sessions: 4 };
    const report = await lab.load(edge, plan).finish();
    assertCleanRun(report, 4);
    assert.equal(new Set(report.sessions.flatMap((session) => session.servers)).size, 2);
  }
});

test('/.well-known/ reaches the servers, with the host that the client named', async (lab) => {
  const describe = (x) => x.reply(200, { resource: `http://${x.headers.host}${x.url}` });
  const edge = await startReadme(lab, await times(2, () => lab.scripted(describe)));
  const path = '/.well-known/oauth-protected-resource/mcp';

  const { status, messages } = await request(edge, { method: 'GET', path });
  assert.deepEqual([status, messages], [200, [{ resource: `http://${edge.address}${path}` }]]);
});
