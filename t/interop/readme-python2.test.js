// The README's configuration as it is printed, with an SDK that only this folder builds.
import { startReadme } from '../lib/examples.js';
import { assert, test, times } from '../lib/harness.js';
import { PeerClient, PeerServer } from './peers.js';

test('Python SDK 2 elicits on two replicas', async (lab) => {
  const [peer, transport] = ['python2', 'sessionless'];
  const servers = await times(2, () => lab.start(PeerServer, peer, { peer, transport }));
  const { url } = await startReadme(lab, servers);
  const client = await lab.start(PeerClient, 'client', { peer });
  lab.closeFirst(() => client.kill());
  const command = (fields) => client.command({ name: 'a', ...fields }, 60_000);
  const call = async (tool) => (await command({ op: 'call', tool })).text;
  await command({ op: 'connect', url, transport });

  // One at a time, so that round robin alone would send each retry to the other replica.
  assert.deepEqual(await times(8, () => call('elicit'), 1), Array(8).fill('yes'));
  const names = await times(4, async () => JSON.parse(await call('whoami')).server, 1);
  assert.equal(new Set(names).size, 2);
});
