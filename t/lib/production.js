// examples/production on two edges, with Redis, three servers and a service that knows two users.
import { startExample } from './examples.js';
import { assert, times, waitFor } from './harness.js';
import { deploy } from './outages.js';

const USERS = { 'Bearer token-a': 'ann', 'Bearer token-b': 'bob' };

/** `more` maps other text of the example to its replacement. `servers` replace the usual three. */
export async function startProduction(lab, more, servers) {
  servers ??= await times(3, () => lab.typescript({ tokens: ['token-a', 'token-b'] }));
  const auth = await lab.scripted((x) => {
    const user = USERS[x.headers.authorization];
    x.reply(user ? 200 : 401, '', user && { 'X-User': user });
  });
  const tls = lab.certificate();
  const changes = {
    'redis://127.0.0.1:6379': (await lab.redis()).patient,
    '127.0.0.1:9100': auth.address,
    'tls.crt': tls.cert,
    'tls.key': tls.key,
    ...more,
  };
  const edges = await times(2, async () => {
    const edge = await startExample(lab, 'production', servers, changes, { tls });
    await edge.waitForLog('mcp store "workers" is up');
    return edge;
  });
  return { servers, edges };
}

export const SHORT_IDLE = { 'mcp_idle_timeout 30m;': 'mcp_idle_timeout 5s ignore_streams;' };

/** Each takes what startProduction() gave, and loses the state of every session. */
export const losses = {
  async deploy({ servers, edges: [edge] }) {
    const restart = (name) => servers.find(({ address }) => address === name).restart();
    const { code, output } = await deploy(edge.lab, `${edge.admin.url}admin`, restart);
    assert.equal(code, 0, output);
  },
  kill: ({ servers }) => Promise.all(servers.map((server) => server.restart())),
  idle: ({ servers }) =>
    waitFor(() => servers.every(({ ledger }) => !ledger.live().length), 'the DELETEs', 60_000),
};
