import fs from 'node:fs';
import path from 'node:path';
import { Backend } from './backends.js';
import { Process } from './process.js';
import { repoPath } from './util.js';

const quote = (word) => `'${word.replaceAll("'", `'\\''`)}'`;
const exec = (...words) => `exec ${[process.execPath, ...words].map(quote).join(' ')}`;

/** supergateway, which runs t/servers/stdio.js once for each session. */
export class BridgeBackend extends Backend {
  get command() {
    return exec(repoPath('t/servers/stdio.js'), this.settings);
  }

  spawn() {
    const args = [
      ...['--import', repoPath('t/servers/bridge-host.js')],
      repoPath('node_modules/supergateway/dist/index.js'),
      ...['--stdio', this.command, '--port', String(this.port)],
      ...['--outputTransport', 'streamableHttp', '--stateful', '--logLevel', 'none'],
    ];
    return new Process(process.execPath, args, { log: this.log, ipc: true });
  }
}

/** The same with server-filesystem, which serves all of `files` until it has a client's roots. */
export class FilesystemBridge extends BridgeBackend {
  files = path.join(this.dir, 'files');
  pidFile = path.join(this.dir, 'child.pid');

  get command() {
    const program = repoPath('node_modules/@modelcontextprotocol/server-filesystem/dist/index.js');
    return `echo $$ > ${quote(this.pidFile)}; ${exec(program, this.files)}`;
  }

  /** The pid of the newest child. */
  get child() {
    return Number(fs.readFileSync(this.pidFile, 'utf8'));
  }
}
