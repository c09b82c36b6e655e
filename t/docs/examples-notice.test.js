// examples/production never lets a call of the official clients run on state that is gone.
import { test } from '../lib/harness.js';
import { officialUsers, survive } from '../lib/notice.js';
import { losses, SHORT_IDLE, startProduction, TOKENS } from '../lib/production.js';

test('production is not wiped after a deploy, or after kill -9', async (lab) => {
  const site = await startProduction(lab);
  const users = await officialUsers(lab, site.edges, TOKENS.ann);
  await survive(users, site.servers, () => losses.deploy(site));
  await survive(users, site.servers, () => losses.kill(site));
});

test('production is not wiped after an idle timeout', async (lab) => {
  const site = await startProduction(lab, SHORT_IDLE);
  const users = await officialUsers(lab, site.edges, TOKENS.ann);
  await survive(users, site.servers, () => losses.idle(site));
});
