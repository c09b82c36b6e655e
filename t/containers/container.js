// An edge that runs from the image of build.sh, with the image's own entry point, user and signal.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { Edge } from '../lib/edge.js';
import { Process } from '../lib/process.js';
import { repoPath } from '../lib/util.js';

const built = process.env.MCP_IMAGE ?? repoPath('build/image');

export const image = JSON.parse(fs.readFileSync(path.join(built, 'image.json'))).Docker.config;

/**
 * options: `env`, and `files` for its /tmp. Without `bare`, it gets its ports and a secret too. With
 * `isolated`, it has a network of its own, which is nothing but loopback.
 */
export class Container extends Edge {
  /** The private port, as a target for requests. */
  get private() {
    return { lab: this.lab, url: `http://127.0.0.1:${this.http2Port}/` };
  }

  ready() {
    return this.workers().length === 2;
  }

  /** Like "docker exec". */
  exec(...command) {
    const enter = ['--target', this.process.pid, '--net', '--mount', '--root', '--wd'];
    const args = [...enter, '/usr/bin/env', '-i', ...this.env, ...command];
    return execFileSync('nsenter', args, { encoding: 'utf8', stdio: 'pipe' });
  }

  spawn() {
    const tmp = fs.mkdtempSync(path.join(this.dir, 'tmp'));
    const secret = fs.readFileSync(this.lab.secret());
    for (const [name, text] of Object.entries({ secret, ...this.options.files })) {
      fs.writeFileSync(path.join(tmp, name), typeof text === 'function' ? text(this) : text);
    }
    fs.writeFileSync(this.log, '', { flag: 'a' });
    fs.chmodSync(this.log, 0o666);
    fs.chmodSync(tmp, 0o1777);

    const own = {
      MCP_LISTEN: this.address,
      MCP_PRIVATE_LISTEN: `127.0.0.1:${this.http2Port}`,
      MCP_SECRET_FILE: '/tmp/secret',
    };
    const given = Object.entries({ ...(!this.options.bare && own), ...this.options.env });
    this.env = [
      ...image.Env,
      ...given.filter(([, value]) => value !== undefined).map((pair) => pair.join('=')),
    ];

    // Each start has a host name of its own, as a pod has.
    const { isolated } = this.options;
    const prepare = `hostname "$0" && ${isolated ? 'ip link set lo up &&' : ''} exec "$@"`;
    const named = [...(isolated ? ['--net'] : []), 'sh', '-c', prepare, path.basename(tmp)];
    const run = [repoPath('t/containers/run.sh'), path.join(built, 'root'), tmp, image.User];
    const command = ['env', '-i', ...this.env, ...image.Entrypoint, ...image.Cmd];
    return new Process('unshare', ['--mount', '--uts', ...named, ...run, ...command], {
      log: this.log,
    });
  }
}

export const variables = (dns, port, redis) => ({
  MCP_RESOLVER: dns.address,
  MCP_UPSTREAM_HOST: 'workers.test',
  MCP_UPSTREAM_PORT: port,
  MCP_REDIS_URL: `redis://${redis.address}`,
});
