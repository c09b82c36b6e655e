// The Go client under "mcp_recover notify". t/docs/examples-notice.test.js has the other two.
import { startExample } from '../lib/examples.js';
import { test, times } from '../lib/harness.js';
import { survive } from '../lib/notice.js';
import { losses, SHORT_IDLE } from '../lib/production.js';
import { PeerClient } from './peers.js';

const CALL_TIMEOUT = 90_000;

/** The production example, less TLS and tokens, for which the peer has no setting. */
async function start(lab, more) {
  const servers = await times(3, () => lab.typescript());
  const { cert, key } = lab.certificate();
  const edge = await startExample(lab, 'production', servers, {
    'redis://127.0.0.1:6379': (await lab.redis()).patient,
    'mcp_auth issuer=': 'mcp_owner ann; #',
    ' ssl;': ';',
    'tls.crt': cert,
    'tls.key': key,
    ...more,
  });
  await edge.waitForLog('mcp store "workers" is up');

  const go = await lab.start(PeerClient, 'go', { peer: 'go-sdk' });
  const command = (fields) => go.command({ name: 'a', ...fields }, CALL_TIMEOUT);
  await command({ op: 'connect', url: edge.url, transport: 'sessions' });
  const user = (tool) =>
    command({ op: 'call', tool }).catch(({ message }) => ({ isError: true, text: message }));
  return { servers, edges: [edge], users: [user] };
}

test('the Go client does not wipe production after a deploy, or after kill -9', async (lab) => {
  const site = await start(lab);
  await survive(site.users, site.servers, () => losses.deploy(site));
  await survive(site.users, site.servers, () => losses.kill(site));
});

test('the Go client does not wipe production after an idle timeout', async (lab) => {
  const site = await start(lab, SHORT_IDLE);
  await survive(site.users, site.servers, () => losses.idle(site));
});
