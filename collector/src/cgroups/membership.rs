//! Lines of `/proc/PID/cgroup`, such as `0::/a` and `4:cpu,cpuacct:/a`.

#[derive(Clone, Copy)]
pub struct Membership<'a> {
    pub id: u32,
    controllers: &'a [u8],
    /// From the root of the reader's cgroup namespace.
    pub path: &'a [u8],
}

impl<'a> Membership<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        // It is asked of the whole rest of a list at each part, so it must not search far.
        let (id, rest) = text.split_at(text.iter().position(|byte| !byte.is_ascii_digit())?);
        let id = str::from_utf8(id).ok()?.parse().ok()?;
        let mut fields = rest.strip_prefix(b":")?.splitn(2, |&byte| byte == b':');
        let controllers = fields.next()?;
        let path = fields.next().filter(|path| path.starts_with(b"/"))?;
        Some(Self { id, controllers, path })
    }

    fn has(self, controller: &str) -> bool {
        let mut all = self.controllers.split(|&byte| byte == b',');
        all.any(|own| own.trim_ascii().eq_ignore_ascii_case(controller.as_bytes()))
    }

    /// The number of a v1 hierarchy differs between machines and between boots, so its controllers
    /// decide.
    pub fn is_in(self, id: u32, controllers: &[String]) -> bool {
        if self.controllers.is_empty() {
            return self.id == id;
        }
        controllers.iter().any(|controller| self.has(controller))
    }

    /// Lower is better. A runtime on a hybrid host may leave its containers in the root of v2.
    pub fn rank(self) -> u32 {
        match (self.id, self.path) {
            (0, b"/") => 2,
            (0, _) => 0,
            (_, b"/") if self.has("perf_event") => 3,
            _ if self.has("perf_event") => 1,
            _ => 4,
        }
    }
}
