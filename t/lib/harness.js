// What nearly every test file imports; t/README.md describes it.
import { after, test as nodeTest } from 'node:test';
import { Lab } from './lab.js';

export { default as assert } from 'node:assert/strict';
export * from './assertions.js';
export * from './client.js';
export { needsBuild, needsNginx, needsReleased, nginxAtLeast, proxyPass } from './nginx-conf.js';
export { connect } from './official.js';
export { freePort, range, repoPath, rotate, sleep, times, waitFor } from './util.js';

const fileLab = new Lab();

async function finish(lab, errors) {
  const faults = await lab.stop();
  if (faults.length) errors.unshift(new Error(`nginx logged a fault:\n${faults.join('\n')}`));
  if (errors.length) console.log([lab.logTails(), ...errors.slice(1)].join('\n'));
  lab.remove();
  if (errors.length) throw errors[0];
}

after(() => finish(fileLab, []));

/**
 * Backends that the tests of a file share, which saves their start-up. Returns an async function
 * that starts them at first use, and resets their ledgers at each later one.
 */
export function shared(start) {
  let started;
  return async () => {
    const value = await (started ??= start(fileLab));
    [value].flat().forEach((backend) => backend.ledger?.forget());
    return value;
  };
}

/** node:test's test(), whose body gets a Lab. The timeout is ours so that clean-up still runs. */
export function test(name, ...rest) {
  const body = rest.pop();
  const { timeout = 240_000, ...options } = rest[0] ?? {};

  return nodeTest(name, options, async (t) => {
    const lab = new Lab();
    const errors = [];
    let timer;
    const expiry = new Promise((_, reject) => {
      timer = setTimeout(() => reject(new Error(`timed out after ${timeout} ms`)), timeout);
    });
    try {
      await Promise.race([body(lab, t), expiry]);
    } catch (error) {
      errors.push(error);
    }
    clearTimeout(timer);
    await finish(lab, errors);
  });
}
