// Without mcp_owner, a session belongs to the credentials that its own endpoint last accepted.
import { assert, assertNotFound, assertOutcome, initialize, range, times } from '../lib/harness.js';
import { loseSessions, onBothStores } from '../lib/recovery.js';
import { rotated } from '../lib/stored.js';

/** Only POST /mcp on its own host checks who is asking. */
const guarded = (exchange) => {
  const { url, headers } = exchange;
  if (url !== '/mcp' || headers.host === 'public.test') return exchange.reply(200, 'ok');
  return /alice/.test(headers.authorization) || !exchange.session
    ? exchange.normal()
    : exchange.reply(403);
};

const DETOURS = {
  path: { path: '/mcp/health' },
  query: { path: '?action=health' },
  host: { headers: { host: 'public.test' } },
};

for (const [name, detour] of Object.entries(DETOURS)) {
  onBothStores(`a 200 at another ${name} hands no session over`, async (lab, start) => {
    const server = await lab.scripted(guarded);
    const [edge] = await start({ servers: [server] });
    const alice = await initialize(edge, { token: 'alice' });
    const bob = alice.with({ token: 'bob' });

    assert.equal((await bob.call('whoami', {}, detour)).text, 'ok');
    assert.equal((await bob.delete(detour)).text, 'ok');
    await assertOutcome(await alice.call(), 'routed');
    assert.equal((await bob.call('whoami', {}, detour)).text, 'ok');

    loseSessions(server);
    await assertNotFound(await bob.call(), 'credentials_differ');
    await assertOutcome(await alice.call(), 'recovered');
  });
}

// Around the ends of the fingerprint's words, and of what has a fingerprint at all.
for (const length of [8, 9, 10, 800, 2041, 2042]) {
  onBothStores(`a token of ${length} bytes is followed when one changes`, async (lab, start) => {
    const server = await lab.scripted();
    const [edge] = await start({ servers: [server] });
    const [first, second] = ['a', 'b'].map((last) => last.padStart(length, 't'));
    const session = await initialize(edge, { token: first });

    for (const round of range(3)) {
      const [token, former] = round % 2 ? [second, first] : [first, second];
      const use = () =>
        times(3, async () => (await session.call('whoami', {}, { token })).logged(), 1);
      await (round ? rotated(lab, use) : use());
      loseSessions(server);
      await assertNotFound(
        await session.call('whoami', {}, { token: former }),
        'credentials_differ',
      );
      await assertOutcome(await session.call('whoami', {}, { token }), 'recovered');
    }
  });
}
