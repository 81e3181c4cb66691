//! Memory-mapped capture, single- and multi-planar.

#![allow(unsafe_code)]

use std::{io, os::fd::AsRawFd, time::Duration};

use v4l::{
    sys::*,
    v4l2::vidioc::{self, _IOC_TYPE},
};

use super::device::{Device, Plain};

const BUFFERS: u32 = 4;
/// `VIDEO_MAX_PLANES`
const PLANES: usize = 8;

/// Closing the device stops the stream, so dropping this makes no ioctl that could fail.
pub struct Stream {
    buffers: Vec<Vec<Mapping>>,
    pub device: Device,
}

struct Mapping {
    start: *mut libc::c_void,
    length: usize,
}

// SAFETY: a mapping is plain shared memory, tied to no thread.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the only owner of the mapping.
        unsafe { libc::munmap(self.start, self.length) };
    }
}

/// What the driver says of a filled buffer.
pub struct Filled<T> {
    pub content: T,
    pub damaged: bool,
    pub sequence: u32,
    /// On `CLOCK_MONOTONIC`, if the driver uses it.
    pub stamp: Option<Duration>,
    /// The stamp is of the start of the exposure, not the end of the frame.
    pub stamps_exposure: bool,
}

impl Stream {
    pub fn start(device: Device) -> io::Result<Self> {
        let (type_, memory) = (device.buffer_type(), v4l2_memory_V4L2_MEMORY_MMAP);
        let granted = device
            .call(vidioc::VIDIOC_REQBUFS, v4l2_requestbuffers { count: BUFFERS, type_, memory, ..Plain::zeroed() })?;
        let mut stream = Self { buffers: Vec::new(), device };
        for index in 0..granted.count {
            let (_, planes) = stream.exchange(vidioc::VIDIOC_QUERYBUF, index)?;
            let mappings = planes.iter().map(|plane| stream.map(plane)).collect::<io::Result<_>>()?;
            stream.buffers.push(mappings);
            stream.exchange(vidioc::VIDIOC_QBUF, index)?;
        }
        stream.device.call(vidioc::VIDIOC_STREAMON, type_)?;
        Ok(stream)
    }

    /// Throws away what is there before any exposure could have ended: v4l2loopback starts with its last old frame.
    pub fn discard_waiting(&mut self) {
        for _ in 0..BUFFERS {
            if !crate::source::readable(&self.device.file, Duration::ZERO)
                .is_ok_and(|ready| ready && self.take(|_| ()).is_ok())
            {
                break;
            }
        }
    }

    fn map(&self, plane: &v4l2_plane) -> io::Result<Mapping> {
        let (length, file) = (plane.length as usize, self.device.file.as_raw_fd());
        // SAFETY: a new mapping at an address of the kernel's choosing; for these buffers the union holds an offset.
        let start = unsafe {
            libc::mmap64(
                std::ptr::null_mut(),
                length,
                libc::PROT_READ,
                libc::MAP_SHARED,
                file,
                plane.m.mem_offset.into(),
            )
        };
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(Mapping { start, length }) }
    }

    /// A buffer ioctl. A single-planar buffer comes back described as one plane.
    fn exchange(&self, request: _IOC_TYPE, index: u32) -> io::Result<(v4l2_buffer, Vec<v4l2_plane>)> {
        let mut planes = vec![v4l2_plane::zeroed(); PLANES];
        let mut buffer = v4l2_buffer {
            index,
            type_: self.device.buffer_type(),
            memory: v4l2_memory_V4L2_MEMORY_MMAP,
            ..Plain::zeroed()
        };
        if self.device.multi_planar {
            (buffer.m.planes, buffer.length) = (planes.as_mut_ptr(), PLANES as u32);
        }
        let buffer = self.device.call(request, buffer)?;
        if !self.device.multi_planar {
            (planes[0].bytesused, planes[0].length) = (buffer.bytesused, buffer.length);
            // SAFETY: for a memory-mapped buffer the union holds an offset.
            planes[0].m.mem_offset = unsafe { buffer.m.offset };
        }
        planes.truncate(if self.device.multi_planar { buffer.length as usize } else { 1 });
        Ok((buffer, planes))
    }

    /// Lends the used bytes of each plane of the oldest filled buffer to `copy`, then gives the buffer back.
    pub fn take<T>(&mut self, copy: impl FnOnce(&[&[u8]]) -> T) -> io::Result<Filled<T>> {
        let (buffer, planes) = self.exchange(vidioc::VIDIOC_DQBUF, 0)?;
        let mappings = self.buffers.get(buffer.index as usize).ok_or(io::ErrorKind::InvalidData)?;
        let used = mappings.iter().zip(&planes).map(|(mapping, plane)| {
            // SAFETY: the mapping is live, and the driver leaves a buffer alone until it is queued again.
            let whole = unsafe { std::slice::from_raw_parts(mapping.start.cast::<u8>(), mapping.length) };
            whole.get(plane.data_offset as usize..(plane.bytesused as usize).min(mapping.length)).unwrap_or_default()
        });
        let content = copy(&used.collect::<Vec<_>>());
        self.exchange(vidioc::VIDIOC_QBUF, buffer.index)?;
        let monotonic = buffer.flags & V4L2_BUF_FLAG_TIMESTAMP_MASK == V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC;
        let stamp = Duration::from_secs(buffer.timestamp.tv_sec as u64)
            .saturating_add(Duration::from_micros(buffer.timestamp.tv_usec as u64));
        Ok(Filled {
            content,
            damaged: buffer.flags & V4L2_BUF_FLAG_ERROR != 0,
            sequence: buffer.sequence,
            stamp: (monotonic && !stamp.is_zero()).then_some(stamp),
            stamps_exposure: buffer.flags & V4L2_BUF_FLAG_TSTAMP_SRC_MASK == V4L2_BUF_FLAG_TSTAMP_SRC_SOE,
        })
    }
}
