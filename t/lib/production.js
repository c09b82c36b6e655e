// examples/production on two edges, with Redis, three servers and an issuer.
import { jwks, Key, RESOURCE } from './auth.js';
import { startExample } from './examples.js';
import { assert, times, waitFor } from './harness.js';
import { deploy } from './outages.js';

const ISSUER = 'https://login.example.com';
const key = new Key('production');

/** A token that startProduction() accepts, but for these changes. */
export const tokenOf = (sub, claims) => key.token({ iss: ISSUER, sub, scope: 'mcp', ...claims });

export const TOKENS = { ann: tokenOf('ann'), bob: tokenOf('bob') };

export const ownerOf = (user) => `${ISSUER}#${user}`;

/** The changes for an issuer that has the key of those tokens. Edges then share one audience. */
export async function ownIssuer(lab) {
  const { address } = await lab.scripted((exchange) => exchange.reply(200, jwks(key)));
  return {
    [`${ISSUER}/jwks`]: `http://${address}/jwks`,
    'scope=mcp;': `scope=mcp audience=${RESOURCE};`,
  };
}

/** `more` maps other text of the example to its replacement. `servers` replace the usual three. */
export async function startProduction(lab, more, servers) {
  servers ??= await times(3, () => lab.typescript({ tokens: Object.values(TOKENS) }));
  const tls = lab.certificate();
  const changes = {
    'redis://127.0.0.1:6379': (await lab.redis()).patient,
    ...(await ownIssuer(lab)),
    'tls.crt': tls.cert,
    'tls.key': tls.key,
    ...more,
  };
  const edges = await times(2, async () => {
    const edge = await startExample(lab, 'production', servers, changes, { tls });
    await edge.waitForLog('mcp store "workers" is up');
    await edge.waitForLog('mcp auth has 1 usable keys');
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
